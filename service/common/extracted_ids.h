#pragma once

#include <cmath>
#include <cstdint>

#include "sparseprep/result.h"

namespace sparseprep {

// Estimates how many ids `extract` produced for `result`, by adding those that later stages
// removed. A table's own size does not tell, because of nulls, separators and crosses. It assumes
// that `dedup` covers all keys that `unique` does not, and that no key is removed or copied.
inline int64_t EstimateExtractedIdCount(const Result& result) {
  const Health& health = result.health;
  const double unique_input_count = result.reverse_indices ? Size(*result.reverse_indices) : 0;
  const double other_count =
      Size(result.batch.values) - unique_input_count / health.unique_ratio.value_or(1);
  return std::llround(unique_input_count + other_count * health.dedup_ratio.value_or(1)) +
         health.ids_dropped + health.ids_truncated;
}

}  // namespace sparseprep
