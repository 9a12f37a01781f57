#include "core/rows/variable_batch.h"

#include <atomic>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/base/thread_pool.h"
#include "core/simd/copy.h"
#include "core/simd/rows.h"

namespace sparseprep {
namespace {

Array<int32_t> ComputeStrides(const RowMap& map, Allocator& allocator) {
  Buffer<int32_t> strides(allocator, map.keys.size());
  for (size_t key = 0; key < map.keys.size(); ++key) {
    strides[key] = static_cast<int32_t>(ComputePhysicalExtent(map.rows[key].chunks).row_count);
  }
  return std::move(strides).Finish();
}

absl::StatusOr<Array<int32_t>> BuildInverseIndices(const RowMap& map,
                                                   const ExecutionContext& context) {
  Buffer<int32_t> indices(context.allocator, map.keys.size() * map.sample_count);
  std::atomic<bool> valid = true;
  // The job size is in ids, and copying an index costs about a quarter as much as an id.
  context.threads.Run(indices.size() / 4, map.keys.size(), [&](size_t key) {
    if (!JoinInverseIndices(map.rows[key].chunks, indices.data() + key * map.sample_count)) {
      valid = false;
    }
  });
  if (!valid) return CheckInverseIndices(map);
  return std::move(indices).Finish();
}

}  // namespace

absl::Status CheckInverseIndices(const RowMap& map) {
  if (!map.is_variable_batch) return absl::OkStatus();
  for (size_t key = 0; key < map.keys.size(); ++key) {
    for (const RowChunk& chunk : map.rows[key].chunks) {
      if (chunk.inverse == nullptr ||
          AreAllBelow(chunk.inverse, chunk.sample_count, chunk.physical_row_count)) {
        continue;
      }
      int64_t sample = 0;
      while (chunk.inverse[sample] >= 0 && chunk.inverse[sample] < chunk.physical_row_count) {
        ++sample;
      }
      return MakeLocatedError(BatchLabel{chunk.source->batch}, ", ",
                              KeyLabel{map.request_keys[key]}, ", ", RowLabel{sample, "sample"},
                              ": inverse index ", chunk.inverse[sample], " is outside the key's ",
                              chunk.physical_row_count, " rows");
    }
  }
  return absl::OkStatus();
}

absl::Status WriteVariableBatchTensors(const RowMap& map, const ExecutionContext& context,
                                       Batch& batch) {
  batch.strides = map.strides ? *map.strides : ComputeStrides(map, context.allocator);
  batch.ranks = map.ranks;
  batch.inverse_indices = map.inverse_indices;
  if (map.has_inverse_indices && !map.inverse_indices) {
    SP_ASSIGN_OR_RETURN(batch.inverse_indices, BuildInverseIndices(map, context));
  }
  return absl::OkStatus();
}

}  // namespace sparseprep
