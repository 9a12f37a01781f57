// Random access to a row map by row index or id index, so that kernels can use one thread per id.
#pragma once

#include <cstdint>

#include "core/cuda/jobs.h"
#include "core/cuda/kernels/primitives.h"

namespace sparseprep::cuda {

// All chunk, row and id parameters are global indices into `rows`.
struct RowIndexer {
  SP_DEVICE int32_t GetPhysicalRow(int32_t chunk, int32_t row) const {
    return rows.chunks[chunk].GetPhysicalRow(row - rows.first_rows[chunk]);
  }

  SP_DEVICE int32_t GetRowLength(int32_t chunk, int32_t row) const {
    return rows.chunks[chunk].GetRowLength(GetPhysicalRow(chunk, row));
  }

  // Converts `id_index`, which is in `chunk`, to an index in that chunk's source.
  SP_DEVICE int32_t GetSourceIndex(int32_t chunk, int32_t id_index) const {
    const RowChunk& row_chunk = rows.chunks[chunk];
    if (row_chunk.is_contiguous()) return row_chunk.first_id + (id_index - rows.first_ids[chunk]);
    const int32_t row = row_of_id(id_index);
    return row_chunk.GetRowStart(GetPhysicalRow(chunk, row)) + (id_index - GetFirstIdIndex(row));
  }

  SP_DEVICE int32_t GetFirstIdIndex(int32_t row) const { return row_of_id.starts[row]; }

  ChunkList rows;
  RangeLookup chunk_of_row;
  RangeLookup chunk_of_id;
  // Set only if `with_row_of_id` was passed, or some chunk is not contiguous.
  RangeLookup row_of_id;
};

// Returns the index of each row's first id, followed by the id count.
template <class System>
const int32_t* ComputeFirstIdIndices(System& system, const ChunkList& rows) {
  return ComputePrefixSums<int32_t>(system, rows.row_count, [=] SP_DEVICE(int32_t row) {
    const int32_t index = FindRange(rows.first_rows, 0, rows.chunk_count - 1, row);
    const RowChunk& chunk = rows.chunks[index];
    return chunk.GetRowLength(chunk.GetPhysicalRow(row - rows.first_rows[index]));
  });
}

template <class System>
RowIndexer MakeRowIndexer(System& system, const ChunkList& rows, bool with_row_of_id) {
  RowIndexer indexer{
      rows, MakeRangeLookup(system, rows.first_rows, rows.chunk_count, rows.row_count),
      MakeRangeLookup(system, rows.first_ids, rows.chunk_count, rows.id_count), RangeLookup{}};
  if (with_row_of_id || !rows.all_contiguous) {
    indexer.row_of_id =
        MakeRangeLookup(system, ComputeFirstIdIndices(system, rows), rows.row_count, rows.id_count);
  }
  return indexer;
}

}  // namespace sparseprep::cuda
