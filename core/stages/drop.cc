// `drop` scans the ids, and copies only the keys that have one to remove, and those aligned with
// them.
#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/cpu/rewrite.h"
#include "core/stages/key_groups.h"
#include "core/stages/remove_ids.h"

namespace sparseprep {
namespace {

struct DropStep {
  IdFilter filter;
  std::vector<RemovalGroup> groups;
  // The keys whose hashes must run first, and each key's hashes.
  std::vector<size_t> keys_to_rewrite;
  std::vector<KeyPlan> pending_hashes;
};

absl::Status ApplyDrop(const DropStep& step, RowMap& map, const ExecutionContext& context) {
  SP_RETURN_IF_ERROR(RewriteKeys(map, step.keys_to_rewrite, step.pending_hashes, context));
  return RemoveIds(map, step.groups, step.filter, context);
}

}  // namespace

absl::Status CompileStage(const Drop& drop, CompileContext& context) {
  SP_ASSIGN_OR_RETURN(const std::vector<int32_t> keys, context.ResolveKeysOption(drop.keys));
  DropStep step{.filter = {.dropped_id_set = {drop.ids.begin(), drop.ids.end()}},
                .groups = PlanRemoval(keys, context)};
  step.filter.dropped_ids.assign_range(step.filter.dropped_id_set);
  std::ranges::sort(step.filter.dropped_ids);
  for (const int32_t key : keys) {
    KeyPlan& plan = context.compiled.output_plan.keys[key];
    if (plan.hashes.empty()) continue;
    step.keys_to_rewrite.push_back(key);
    step.pending_hashes.resize(context.keys().size());
    step.pending_hashes[key] = TakePendingHashes(plan);
  }
  context.compiled.row_steps.push_back(
      {Phase::kDrop,
       [step = std::move(step)](RowMap& map, const ExecutionContext& execution_context) {
         return ApplyDrop(step, map, execution_context);
       }});
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Drop& drop) {
  // A hash set is at least a third full.
  return {.option_bytes = drop.ids.size() * (sizeof(int64_t) + 3 * (sizeof(int64_t) + 1))};
}

}  // namespace sparseprep
