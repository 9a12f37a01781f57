// `bounds` is fused into the output plan if no row stage follows it. A later row stage, or a
// `bounds` on an aligned key, would change the ids that it sees, so it then runs as a row step: it
// scans the ids, and rewrites only the keys that have out-of-range ids.
#include <algorithm>

#include "core/base/status.h"
#include "core/base/thread_pool.h"
#include "core/cpu/rewrite.h"
#include "core/cpu/tasks.h"
#include "core/rows/id_errors.h"
#include "core/rows/output_size.h"
#include "core/simd/bounds.h"
#include "core/simd/copy.h"
#include "core/simd/tile.h"
#include "core/stages/key_groups.h"
#include "core/stages/remove_ids.h"

namespace sparseprep {
namespace {

// Returns, for each key, the number of its logical ids that are outside its plan's bounds.
std::vector<int64_t> CountOutOfBoundsPerKey(const RowMap& map,
                                            std::span<const KeyOutput> key_outputs,
                                            const ThreadPool& threads) {
  const int64_t job_size = EstimateWork(key_outputs);
  const std::vector<Task> tasks = SplitIntoTasks(key_outputs, threads.ComputeTaskSize(job_size));
  std::vector<int64_t> task_counts(tasks.size());
  threads.Run(job_size, tasks.size(), [&](size_t i) {
    alignas(64) int64_t buffer[kTileSize];
    RowReader reader(tasks[i].start, &Source::ids);
    for (int64_t remaining = tasks[i].id_count; remaining > 0; remaining -= kTileSize) {
      const int64_t count = std::min(remaining, kTileSize);
      task_counts[i] += CountOutOfBounds(*tasks[i].key_output->plan->bounds,
                                         reader.ReadNext(count, {buffer, map.wide}), count);
    }
  });
  std::vector<int64_t> key_counts(map.keys.size());
  for (size_t i = 0; i < tasks.size(); ++i) key_counts[tasks[i].key_output->key] += task_counts[i];
  return key_counts;
}

struct BoundsStep {
  OutputPlan plan;
  // The aligned groups from which the step drops ids, and whether each key is in an aligned group.
  std::vector<RemovalGroup> dropping_groups;
  std::vector<bool> is_aligned;
};

absl::Status ApplyBounds(const BoundsStep& step, RowMap& map, const ExecutionContext& context) {
  const OutputPlan& plan = step.plan;
  std::vector<KeyOutput> key_outputs = BuildKeyOutputs(map, plan);
  // The scan takes as long as writing this batch would, so the output size limit applies.
  SP_RETURN_IF_ERROR(CheckOutputSize(map, key_outputs, plan, /*offsets=*/false, context));
  std::erase_if(key_outputs, [](const KeyOutput& key_output) { return !key_output.plan->bounds; });

  const std::vector<int64_t> out_of_bounds_counts =
      CountOutOfBoundsPerKey(map, key_outputs, context.threads);
  std::vector<size_t> keys_to_rewrite;
  for (const KeyOutput& key_output : key_outputs) {
    const int64_t count = out_of_bounds_counts[key_output.key];
    if (count == 0) continue;
    if (!key_output.plan->ChangesIds()) return MakeIdOutOfRangeError(map, key_output);
    if (key_output.plan->DropsIds()) {
      if (step.is_aligned[key_output.key]) continue;
      map.CountDroppedIds(key_output.key, count);
    } else {
      map.health.ids_zeroed += count;
    }
    keys_to_rewrite.push_back(key_output.key);
  }
  SP_RETURN_IF_ERROR(RewriteKeys(map, keys_to_rewrite, plan.keys, context));

  std::vector<RemovalGroup> groups = step.dropping_groups;
  std::erase_if(groups, [&](const RemovalGroup& group) {
    return std::ranges::all_of(group.filtered_keys,
                               [&](int32_t key) { return out_of_bounds_counts[key] == 0; });
  });
  return RemoveIds(map, groups, {.plans = plan.keys}, context);
}

bool HasLaterRowStage(const CompileContext& context) {
  const auto later_stages = std::span(context.plan.stages).subspan(context.stage_index + 1);
  return std::ranges::any_of(later_stages, [](const Stage& stage) {
    return std::visit([]<class T>(const T&) { return T::kKind == StageKind::kRow; }, stage);
  });
}

}  // namespace

absl::Status CompileStage(const Bounds& bounds, CompileContext& context) {
  SP_ASSIGN_OR_RETURN(const std::vector<int32_t> keys, context.ResolveKeysOption(bounds.keys));
  const bool has_later_row_stage = HasLaterRowStage(context);
  BoundsStep step{.plan = {.keys = std::vector<KeyPlan>(context.keys().size())},
                  .is_aligned = std::vector<bool>(context.keys().size())};
  for (const std::vector<int32_t>& group : context.aligned_groups) {
    for (const int32_t key : group) step.is_aligned[key] = group.size() > 1;
  }
  std::vector<int32_t> checked_keys;
  bool needs_row_step = false;
  for (const int32_t key : keys) {
    SP_ASSIGN_OR_RETURN(const int64_t row_count, context.RequireTableRowCount(key));
    KeyPlan& plan = context.compiled.output_plan.keys[key];
    if (plan.IdsAreInTable()) continue;
    checked_keys.push_back(key);
    const bool fused = !has_later_row_stage && !step.is_aligned[key];
    plan.max_id = step.plan.keys[key].max_id = row_count - 1;
    (fused ? plan : step.plan.keys[key]).bounds = {.row_count = row_count,
                                                   .on_error = bounds.on_error};
    needs_row_step |= !fused;
  }
  step.dropping_groups = PlanRemoval(checked_keys, context);
  std::erase_if(step.dropping_groups, [&](const RemovalGroup& group) {
    return bounds.on_error != Bounds::OnError::kDrop || group.keys.size() == 1;
  });
  if (needs_row_step) {
    context.compiled.row_steps.push_back(
        {Phase::kBounds,
         [step = std::move(step)](RowMap& map, const ExecutionContext& execution_context) {
           return ApplyBounds(step, map, execution_context);
         }});
  }
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Bounds& /*bounds*/) { return {}; }

}  // namespace sparseprep
