#include "core/rows/row_map.h"

#include <algorithm>

#include "core/base/located_error.h"
#include "core/simd/rows.h"

namespace sparseprep {

Source MakeSource(const Batch& batch, size_t batch_index) {
  return {.ids = ToColumn(batch.values),
          .weights = Column(batch.weights ? batch.weights->data() : nullptr, /*wide=*/false),
          .id_count = static_cast<int64_t>(Size(batch.values)),
          .batch = static_cast<int64_t>(batch_index),
          .indexed = batch.inverse_indices.has_value()};
}

Extent ComputeLogicalExtent(std::span<const RowChunk> chunks) {
  Extent extent;
  for (const RowChunk& chunk : chunks) {
    extent.row_count += chunk.logical_row_count();
    extent.id_count += std::min(chunk.logical_id_count, kMaxElements + 1);
  }
  return extent;
}

Extent ComputePhysicalExtent(std::span<const RowChunk> chunks) {
  Extent extent;
  for (const RowChunk& chunk : chunks) {
    extent.row_count += chunk.physical_row_count;
    extent.id_count += chunk.physical_id_count;
  }
  return extent;
}

std::vector<RowChunk> CopyUnexpandedChunks(std::span<const RowChunk> chunks) {
  std::vector<RowChunk> copies(std::from_range, chunks);
  for (RowChunk& chunk : copies) {
    chunk.expanded = false;
    chunk.logical_id_count = chunk.physical_id_count;
  }
  return copies;
}

absl::Status CheckSamplesHaveRows(const RowMap& map) {
  if (!map.is_variable_batch) return absl::OkStatus();
  for (size_t key = 0; key < map.keys.size(); ++key) {
    for (const RowChunk& chunk : map.rows[key].chunks) {
      if (chunk.inverse != nullptr || chunk.physical_row_count == chunk.sample_count ||
          chunk.physical_row_count == 1) {
        continue;
      }
      if (chunk.sample_count == 0 && chunk.source->indexed) continue;
      return MakeLocatedError(BatchLabel{chunk.source->batch}, ", ",
                              KeyLabel{map.request_keys[key]}, ": has ", chunk.physical_row_count,
                              " rows and no inverse indices; expected one row or ",
                              chunk.sample_count, ", the batch size");
    }
  }
  return absl::OkStatus();
}

void ExpandChunk(RowChunk& chunk) {
  if (chunk.expanded || chunk.has_row_per_sample()) return;
  chunk.expanded = true;
  chunk.logical_id_count = CountIds(chunk, 0, chunk.sample_count);
}

void ComputeRowOffsets(RowChunk& chunk, int32_t* buffer) {
  if (chunk.starts != nullptr) return;
  WriteRowStarts(chunk.lengths, chunk.physical_row_count, chunk.first_id, buffer);
  chunk.starts = buffer;
}

void ComputeExpandedRowOffsets(RowMap& map, Allocator& allocator) {
  std::vector<RowChunk*> pending_chunks;
  int64_t row_count = 0;
  for (const KeyRows& key : map.rows) {
    for (RowChunk& chunk : key.chunks) {
      if (!chunk.expanded || chunk.has_row_offsets()) continue;
      pending_chunks.push_back(&chunk);
      row_count += chunk.physical_row_count;
    }
  }
  if (row_count == 0) return;
  int32_t* starts = map.AllocateOwned<int32_t>(allocator, row_count).data();
  for (RowChunk* chunk : pending_chunks) {
    ComputeRowOffsets(*chunk, starts);
    starts += chunk->physical_row_count;
  }
}

}  // namespace sparseprep
