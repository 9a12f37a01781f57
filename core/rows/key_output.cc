#include "core/rows/key_output.h"

#include <variant>

namespace sparseprep {

namespace {

// Returns null if no rule of `plan` depends on the ids' sign.
std::shared_ptr<const KeyPlan> AdaptToUnsignedIds(const KeyPlan& plan) {
  const bool depends_on_sign =
      plan.hashes.empty()
          ? plan.shard_rule && !plan.shard_rule->ReadsIdsAsUnsigned() && !plan.max_id
          : std::holds_alternative<ModuloHash>(plan.hashes.front());
  if (!depends_on_sign) return nullptr;
  auto adapted = std::make_shared<KeyPlan>(plan);
  MarkUnsigned(adapted->hashes);
  if (plan.hashes.empty()) std::get<ModuloRule>(adapted->shard_rule->kind).is_unsigned = true;
  return adapted;
}

}  // namespace

KeyOutput MakeKeyOutput(const RowMap& map, size_t key, const KeyPlan& plan,
                        std::span<const int32_t> shards) {
  const KeyRows& rows = map.rows[key];
  KeyOutput output{.key = key,
                   .chunks = rows.chunks,
                   .extent = ComputeLogicalExtent(rows.chunks),
                   .plan = &plan,
                   .shards = shards,
                   .unsigned_plan = rows.is_unsigned ? AdaptToUnsignedIds(plan) : nullptr};
  if (output.unsigned_plan) output.plan = output.unsigned_plan.get();
  return output;
}

std::vector<KeyOutput> BuildKeyOutputs(const RowMap& map, const OutputPlan& plan) {
  std::vector<KeyOutput> key_outputs;
  key_outputs.reserve(map.keys.size());
  for (size_t key = 0; key < map.keys.size(); ++key) {
    const KeyPlan& key_plan = plan.keys[key];
    key_outputs.push_back(MakeKeyOutput(
        map, key, key_plan, key_plan.placement.empty() ? plan.shards : key_plan.placement));
  }
  return key_outputs;
}

bool IdsFitInt32(std::span<const KeyOutput> key_outputs, bool wide_input) {
  for (const KeyOutput& key_output : key_outputs) {
    const KeyPlan& plan = *key_output.plan;
    if (plan.FitsInt32()) continue;
    // Spreading a negative id that is read as unsigned can produce a 64-bit id.
    const bool spreads =
        plan.shard_rule && !plan.max_id && !plan.keep_ids && plan.shard_rule->ReadsIdsAsUnsigned();
    if (wide_input || spreads || !plan.hashes.empty()) return false;
  }
  return true;
}

}  // namespace sparseprep
