// Builds requests with one key, "ad", whose table has 100 rows.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "tests/support/cases.h"

namespace sparseprep::test {

// Returns a batch whose rows all have `length` ids. The ids cycle from 0 to 99.
inline Batch MakeUniformBatch(size_t row_count, int32_t length) {
  std::vector<int64_t> ids(row_count * length);
  for (size_t index = 0; index < ids.size(); ++index) ids[index] = index % 100;
  return {.keys = {"ad"},
          .lengths = Array(std::vector<int32_t>(row_count, length)),
          .values = Array(std::move(ids))};
}

// Returns a batch with one row of `length` ids, which all `sample_count` samples share.
inline Batch MakeBroadcastBatch(int32_t length, int64_t sample_count) {
  Batch batch = MakeUniformBatch(1, length);
  batch.strides = Array<int32_t>{1};
  batch.batch_size = sample_count;
  return batch;
}

inline Request MakeRequest(std::vector<Stage> stages, std::vector<Batch> batches) {
  return {{.tables = {{"ad", 100}}, .stages = std::move(stages)}, std::move(batches)};
}

}  // namespace sparseprep::test
