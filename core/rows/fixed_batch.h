#pragma once

#include <cstddef>
#include <utility>

#include "sparseprep/batch.h"

namespace sparseprep {

// Returns whether `batch`, which must have keys, has one row for each key and sample, and one
// weight for each id if it has weights.
inline bool HasFixedShape(const Batch& batch) {
  const size_t sample_count = batch.lengths.size() / batch.keys.size();
  return !batch.strides && !batch.inverse_indices &&
         sample_count * batch.keys.size() == batch.lengths.size() &&
         std::cmp_equal(batch.batch_size.value_or(sample_count), sample_count) &&
         (!batch.weights || batch.weights->size() == Size(batch.values));
}

}  // namespace sparseprep
