#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/rows/key_output.h"
#include "core/rows/row_map.h"

namespace sparseprep {

// Consecutive whole rows of one key, which one thread processes.
struct Task {
  const KeyOutput* key_output;
  RowCursor start;
  int64_t row_count = 0;
  int64_t id_count = 0;
};

// Returns the number of elements (ids and lengths) that the rows in `extent` add to the result.
inline int64_t EstimateWork(const KeyOutput& key_output, Extent extent) {
  return extent.id_count + extent.row_count * std::ssize(key_output.shards);
}

inline int64_t EstimateWork(std::span<const KeyOutput> key_outputs) {
  int64_t work = 0;
  for (const KeyOutput& key_output : key_outputs) {
    work += EstimateWork(key_output, key_output.extent);
  }
  return work;
}

// Splits `key_outputs`, in order, into tasks of about `task_size` elements (see EstimateWork).
std::vector<Task> SplitIntoTasks(std::span<const KeyOutput> key_outputs, int64_t task_size);

}  // namespace sparseprep
