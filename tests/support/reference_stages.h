// The reference implementation of every stage except extract. Each throws
// ExpectedError for invalid input.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sparseprep/plan.h"
#include "sparseprep/result.h"
#include "tests/support/rows.h"

namespace sparseprep::test {

// The state that is passed from one stage to the next.
struct State {
  Rows batch;
  PerKey<int64_t> tables;
  // The plan's partition, or null if it has none.
  const Partition* partition = nullptr;
  Health health;

  // Set by `unique`: for each id that entered it, the index in `batch` of the id that it kept.
  std::optional<std::vector<int64_t>> kept_indices;
  std::optional<std::vector<int32_t>> original_lengths;
};

// Records `groups` in the keys of `batch`.
void AssignAlignedGroups(const std::vector<std::vector<std::string>>& groups, Rows& batch);

// Appends to `locations` if a key has signed and unsigned ids, and one whose top bit is set.
void FindSignConflicts(const std::vector<Rows>& batches, std::vector<std::string>& locations);

Rows MergeRows(const std::vector<Rows>& batches, const Merge& stage);

void ApplyStage(const Expand& stage, State& state);
void ApplyStage(const Dedup& stage, State& state);
void ApplyStage(const Select& stage, State& state);
void ApplyStage(const Unique& stage, State& state);
void ApplyStage(const Drop& stage, State& state);
void ApplyStage(const Truncate& stage, State& state);
void ApplyStage(const Hash& stage, State& state);
void ApplyStage(const Bounds& stage, State& state);

// Applies `state.partition`, if it is set, and builds the output.
ReferenceOutput FinishPlan(const State& state, const Plan& plan);

// Appends to `locations` the location of each id in `feature` that is outside [0, table_rows).
void FindOutOfRangeIds(const KeyRows& feature, int64_t table_rows,
                       std::vector<std::string>& locations);

}  // namespace sparseprep::test
