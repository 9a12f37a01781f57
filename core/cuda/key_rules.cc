#include "core/cuda/key_rules.h"

#include <algorithm>
#include <variant>
#include <vector>

namespace sparseprep::cuda {
namespace {

template <class Rule, class Variant>
const Rule* StageIfAlternative(const Variant& variant, Session& session) {
  const Rule* rule = std::get_if<Rule>(&variant);
  return rule != nullptr ? session.Stage(rule) : nullptr;
}

NarrowRule MakeNarrowRule(const KeyPlan& plan) {
  NarrowRule narrow{.limit = UINT64_MAX};
  if (const std::optional<ShardRule>& rule = plan.shard_rule) {
    if (std::holds_alternative<BoundariesRule>(rule->kind)) return {};
    narrow = {.limit = rule->narrow_limit,
              .divider = rule->narrow_divider,
              .kind = std::holds_alternative<BlockRule>(rule->kind) ? NarrowRule::Kind::kBlock
                                                                    : NarrowRule::Kind::kModulo};
  }
  if (plan.reject_outside) narrow.limit = std::min<uint64_t>(narrow.limit, *plan.reject_outside);
  return narrow;
}

}  // namespace

KeyRules StageRules(const KeyPlan& plan, Session& session) {
  std::vector<DeviceHashRule> hashes;
  hashes.reserve(plan.hashes.size());
  for (const HashRule& hash : plan.hashes) {
    hashes.push_back({StageIfAlternative<MixHash>(hash, session),
                      StageIfAlternative<ModuloHash>(hash, session)});
  }
  KeyRules rules{.narrow = MakeNarrowRule(plan),
                 .hashes = session.Stage(hashes),
                 .hash_count = static_cast<int32_t>(hashes.size()),
                 .keep_ids = plan.keep_ids};
  if (plan.bounds) rules.bounds = session.Stage(&*plan.bounds);
  if (plan.reject_outside) {
    const BoundsRule table{.row_count = *plan.reject_outside};
    rules.table = session.Stage(&table);
  }
  if (!plan.shard_rule) return rules;
  rules.block = StageIfAlternative<BlockRule>(plan.shard_rule->kind, session);
  rules.modulo = StageIfAlternative<ModuloRule>(plan.shard_rule->kind, session);
  if (const auto* boundaries = std::get_if<BoundariesRule>(&plan.shard_rule->kind)) {
    const BoundariesRule copy{
        .boundaries = session.Stage(boundaries->boundaries, plan.shard_rule->boundaries.size()),
        .shard_count = boundaries->shard_count};
    rules.boundaries = session.Stage(&copy);
  }
  return rules;
}

}  // namespace sparseprep::cuda
