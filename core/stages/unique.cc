// `unique` copies the first occurrence of each id, and records which one replaces each input id.
// MaterializeResult turns that record into reverse indices, after a `partition` has moved the ids.
#include <algorithm>
#include <ranges>
#include <utility>
#include <variant>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/cpu/unique_ids.h"
#include "core/cuda/id_encoder.h"
#include "core/stages/compile_context.h"

namespace sparseprep {
namespace {

struct UniqueStep {
  // A key that is not in a group of the plan has a group of its own.
  KeyGroups groups;
  // Hashes taken from the output plan. They are applied first, because they can make ids equal.
  std::vector<KeyPlan> pending_hashes;
};

bool HasLogicalRowPerSample(const RowChunk& chunk) {
  if (chunk.expanded) return true;
  if (chunk.physical_row_count != chunk.sample_count) return false;
  return chunk.inverse == nullptr ||
         std::ranges::equal(std::span(chunk.inverse, chunk.sample_count),
                            std::views::iota(0, chunk.sample_count));
}

absl::Status ApplyUnique(const UniqueStep& step, RowMap& map, const ExecutionContext& context) {
  for (const int32_t key : step.groups | std::views::join) {
    for (const RowChunk& chunk : map.rows[key].chunks) {
      if (HasLogicalRowPerSample(chunk)) continue;
      return MakeLocatedError(BatchLabel{chunk.source->batch}, ", ",
                              KeyLabel{map.request_keys[key]},
                              ": unique needs one row per sample, in sample order; put expand "
                              "before it, or leave the key out of its keys");
    }
  }
  SP_ASSIGN_OR_RETURN(const IdGroups input,
                      ReadIdGroups(map, step.groups, step.pending_hashes, context));
  KeepUniqueIds(input,
                context.device != nullptr ? cuda::EncodeIdGroups(input, *context.device)
                                          : EncodeIdGroups(input, context),
                map, context);
  return absl::OkStatus();
}

template <class T>
bool HaveEqualEntries(const PerKey<T>& values, const std::string& first,
                      const std::string& second) {
  const auto first_entry = values.find(first);
  const auto second_entry = values.find(second);
  if (first_entry == values.end() || second_entry == values.end()) {
    return first_entry == second_entry;
  }
  return first_entry->second == second_entry->second;
}

// Returns, for each key, whether `names` lists it. `partition` reports an unknown name.
std::vector<bool> MarkListedKeys(std::span<const std::string> names,
                                 const CompileContext& context) {
  std::vector<bool> listed(context.keys().size());
  for (const std::string& name : names) {
    if (const std::optional<int32_t> key = context.key_index.Find(name)) listed[*key] = true;
  }
  return listed;
}

// A kept id stands for its occurrences in all keys of its group, so it must select the same
// embedding in each.
absl::Status CheckGroupsShareTables(const KeyGroups& groups, const Partition& partition,
                                    const CompileContext& context) {
  const std::vector<bool> keeps_ids = MarkListedKeys(partition.keep_ids_keys, context);
  const std::vector<bool> is_data_parallel = MarkListedKeys(partition.data_parallel, context);
  for (const std::vector<int32_t>& group : groups) {
    const std::string& first = context.keys()[group.front()];
    for (const int32_t key : group | std::views::drop(1)) {
      const std::string& second = context.keys()[key];
      const std::pair<const char*, bool> options[] = {
          {"tables", HaveEqualEntries(context.plan.tables, first, second)},
          {"partition's boundaries", HaveEqualEntries(partition.boundaries, first, second)},
          {"partition's total_blocks", HaveEqualEntries(partition.total_blocks, first, second)},
          {"partition's placement", HaveEqualEntries(partition.placement, first, second)},
          {"partition's keep_ids",
           partition.keep_ids || keeps_ids[group.front()] == keeps_ids[key]},
          {"partition's data_parallel", is_data_parallel[group.front()] == is_data_parallel[key]}};
      for (const auto& [option, is_equal] : options) {
        if (is_equal) continue;
        return MakeLocatedError(KeyLabel{second}, " is in a group with ", Quote(first),
                                ", but they differ in ", option,
                                "; the keys of a group must share a table and a partition rule");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CompileStage(const Unique& unique, CompileContext& context) {
  static const Partition no_partition;
  const auto later_stages = std::span(context.plan.stages).subspan(context.stage_index + 1);
  const Partition* partition =
      later_stages.empty() ? &no_partition : std::get_if<Partition>(&later_stages.front());
  if (partition == nullptr) {
    return MakeInvalidArgumentError("unique may only come last, or just before partition");
  }
  UniqueStep step{.pending_hashes = std::vector<KeyPlan>(context.keys().size())};
  SP_ASSIGN_OR_RETURN(const std::vector<int32_t> keys, context.ResolveKeysOption(unique.keys));
  SP_ASSIGN_OR_RETURN(step.groups, context.ResolveKeyGroups("groups", unique.groups));

  std::vector<bool> needs_group(context.keys().size());
  for (const int32_t key : keys) needs_group[key] = true;
  for (std::vector<int32_t>& group : step.groups) {
    std::ranges::sort(group);
    for (const int32_t key : group) {
      if (!needs_group[key]) {
        return MakeLocatedError("groups names ", KeyLabel{context.keys()[key]},
                                ", which is not in keys");
      }
      needs_group[key] = false;
    }
  }
  SP_RETURN_IF_ERROR(CheckGroupsShareTables(step.groups, *partition, context));

  for (const int32_t key : keys) {
    if (needs_group[key]) step.groups.push_back({key});
    KeyPlan& plan = context.compiled.output_plan.keys[key];
    step.pending_hashes[key] = {.hashes = std::exchange(plan.hashes, {}), .max_id = plan.max_id};
  }
  context.compiled.row_steps.push_back(
      {Phase::kUnique,
       [step = std::move(step)](RowMap& map, const ExecutionContext& execution_context) {
         return ApplyUnique(step, map, execution_context);
       }});
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Unique& /*unique*/) { return {}; }

}  // namespace sparseprep
