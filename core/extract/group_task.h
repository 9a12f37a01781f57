#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "core/base/column.h"
#include "core/extract/feature_column.h"
#include "sparseprep/result.h"

namespace sparseprep {

// One key's columns in one table.
struct LoadedKey {
  const ExtractedKeyPlan* plan = nullptr;
  FeatureColumnPointer values;
  // Null if the key's weights are 1. Its rows have the lengths of those of `values`.
  FeatureColumnPointer weights;
  // The name of the column of `weights`.
  std::string_view weight_name;
};

struct IdInRow {
  int64_t id;
  int64_t row;
};

// The part of one key's ids that a task writes, and what it finds in them.
struct KeySlice {
  const LoadedKey* key = nullptr;
  // The outputs. `weights` is null if the request has none.
  MutableColumn ids;
  MutableColumn weights;
  // Whether to set `health.unknown_tokens`, and `top_bit_id`. Both must convert every value.
  bool counts_unknown_tokens = false;
  bool finds_top_bit = false;

  KeyHealth health;
  bool has_present_value = false;
  std::optional<IdInRow> top_bit_id;
};

// Consecutive rows of one table, for the keys of one aligned group. A key that is not aligned is a
// group of one.
struct GroupTask {
  const TableContext* context = nullptr;
  std::span<KeySlice> slices;
  int64_t first_row = 0;
  int64_t row_count = 0;
  // An upper bound on each key's id count.
  int64_t max_id_count = 0;
  // The output for the id count of each row, which all the keys share.
  int32_t* lengths = nullptr;
  LengthSummary length_summary;
};

// Removes the absent and truncated positions, and converts and hashes the others.
absl::Status RunGroupTask(GroupTask& task);

}  // namespace sparseprep
