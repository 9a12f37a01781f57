#include "tests/support/reference.h"

#include <algorithm>
#include <span>
#include <utility>

#include "tests/support/reference_extract.h"
#include "tests/support/reference_stages.h"
#include "tests/support/rows.h"

namespace sparseprep::test {
namespace {

void RequireAlignedRows(Rows& batch) {
  const auto get_length = [](const Row& row) { return row.items.size(); };
  for (KeyRows& feature : batch.features) {
    const KeyRows& first = *GetAlignedKeys(batch, feature)[0];
    Require(std::ranges::equal(feature.rows, first.rows, {}, get_length, get_length) &&
                feature.inverse_indices == first.inverse_indices,
            "aligned keys agree in their lengths and inverse indices");
  }
}

// `stages` are those of `plan`, without a leading `extract`.
ReferenceOutput RunStages(const Plan& plan, std::span<const Stage> stages,
                          std::vector<Rows> batches) {
  const bool merges = !stages.empty() && std::holds_alternative<Merge>(stages[0]);
  Require(merges || batches.size() == 1, "several batches need merge");
  for (const auto& [key, row_count] : plan.tables) Require(row_count >= 1, "a table has a row");
  for (Rows& batch : batches) {
    AssignAlignedGroups(plan.aligned, batch);
    RequireAlignedRows(batch);
  }

  State state{.batch = merges ? MergeRows(batches, std::get<Merge>(stages[0])) : batches[0],
              .tables = plan.tables,
              .partition = stages.empty() ? nullptr : std::get_if<Partition>(&stages.back())};
  for (const KeyRows& feature : state.batch.features) {
    state.health.ids_dropped += feature.health.ids_dropped;
  }
  if (merges) stages = stages.subspan(1);
  if (state.partition != nullptr) stages = stages.first(stages.size() - 1);
  for (const Stage& stage : stages) {
    Require(!state.kept_indices, "only partition follows unique");
    std::visit(
        [&](const auto& options) {
          if constexpr (requires { ApplyStage(options, state); }) {
            ApplyStage(options, state);
          } else {
            Require(false, "extract and merge come first, and partition comes last");
          }
        },
        stage);
  }
  return FinishPlan(state, plan);
}

// Runs the plan on an empty batch, so that errors in the plan take precedence over errors in the
// ids.
void CheckPlan(const Plan& plan, const Batch& first) {
  RunStages(
      plan, plan.stages,
      {ReadRows({.keys = first.keys, .values = Array<int32_t>(), .id_type = first.id_type}, 0)});
}

}  // namespace

ExpectedResult RunReference(const Request& request) try {
  const Plan& plan = request.plan;
  if (!request.logical_tables.empty()) {
    const Extract* extract =
        plan.stages.empty() ? nullptr : std::get_if<Extract>(&plan.stages.front());
    Require(extract != nullptr, "tables need extract");
    return RunStages(plan, std::span(plan.stages).subspan(1),
                     ExtractTables(*extract, plan.aligned, request.logical_tables));
  }
  Require(!request.batches.empty(), "a request has a batch");
  std::vector<Rows> batches;
  batches.reserve(request.batches.size());
  for (const Batch& batch : request.batches) batches.push_back(ReadRows(batch, batches.size()));
  CheckPlan(plan, request.batches[0]);
  return RunStages(plan, plan.stages, std::move(batches));
} catch (const ExpectedError& error) {
  return error;
}

}  // namespace sparseprep::test
