// Tiles of a row map, and a warp's sequential access to the ids of one.
#pragma once

#include <cstdint>

#include "core/cuda/jobs.h"
#include "core/cuda/kernels/id_batch.h"
#include "core/cuda/kernels/primitives.h"
#include "core/cuda/kernels/row_indexer.h"

namespace sparseprep::cuda {

// The ids that each lane has in flight.
inline constexpr int kIdsPerLane = 4;
inline constexpr int kIdsPerStep = kIdsPerLane * kWarpSize;
using LaneBatch = IdBatch<kIdsPerLane>;

// A tile has the ids from `id` to the next tile's, and the ends of the rows from `row` to the next
// tile's. It may also have the first ids of the row after those.
struct alignas(16) TileStart {
  int32_t chunk;
  int32_t key;
  int32_t row;
  int32_t id;
};

// Maps the rows of one chunk to their first ids, in global indices.
class RowOffsets {
 public:
  SP_DEVICE RowOffsets(const ChunkList& rows, const int32_t* first_id_indices, int32_t chunk)
      : first_id_indices_(first_id_indices),
        uniform_length_(rows.chunks[chunk].uniform_length),
        first_row_(rows.first_rows[chunk]),
        first_id_(rows.first_ids[chunk]) {}

  SP_DEVICE int32_t operator()(int32_t row) const {
    if (uniform_length_ == RowChunk::kRagged) return LoadReadOnly(first_id_indices_ + row);
    return first_id_ + (row - first_row_) * uniform_length_;
  }

  SP_DEVICE int32_t first_row() const { return first_row_; }
  SP_DEVICE int32_t first_id() const { return first_id_; }

 private:
  const int32_t* first_id_indices_;
  int32_t uniform_length_;
  int32_t first_row_;
  int32_t first_id_;
};

struct TileList {
  // One element for each tile, and one for the end.
  const TileStart* starts;
  // The result of ComputeFirstIdIndices, or null if no chunk is ragged.
  const int32_t* first_id_indices;
};

// Cuts each chunk along its merge path, so that long rows, empty rows and many shards all balance.
template <class System>
TileList FindTiles(System& system, const PartitionJob& job) {
  const ChunkList rows = job.rows;
  const Tiling tiling = job.tiling;
  const KeyRules* keys = job.keys;
  const int32_t* first_id_indices =
      rows.all_uniform ? nullptr : ComputeFirstIdIndices(system, rows);
  auto* starts = AllocateScratch<TileStart>(system, tiling.tile_count + 1);
  system.ForEach(tiling.tile_count + 1, [=] SP_DEVICE(int32_t tile) {
    if (tile == tiling.tile_count) {
      starts[tile] = {.row = rows.row_count, .id = rows.id_count};
      return;
    }
    const int32_t chunk = FindRange(tiling.first_tiles, 0, rows.chunk_count - 1, tile);
    const int32_t key = rows.keys[chunk];
    const RowOffsets offsets(rows, first_id_indices, chunk);
    const int64_t row_cost = Tiling::GetRowCost(keys[key].shard_count);
    const int64_t cost = int64_t{tile - tiling.first_tiles[chunk]} * tiling.tile_cost;
    // The id index at which the path has that cost, if it is in `row`.
    const auto get_id = [&](int32_t row) {
      return offsets.first_id() + cost - (row - offsets.first_row()) * row_cost;
    };
    const int32_t row =
        FindLastTrue(offsets.first_row(), rows.first_rows[chunk + 1] - 1,
                     [&](int32_t index) { return offsets(index) <= get_id(index); });
    const int32_t row_end = offsets(row + 1);
    starts[tile] = {.chunk = chunk,
                    .key = key,
                    .row = row,
                    .id = get_id(row) < row_end ? static_cast<int32_t>(get_id(row)) : row_end};
  });
  return {starts, first_id_indices};
}

struct Tile : TileStart {
  SP_DEVICE Tile(const ChunkList& rows, const TileList& tiles, int32_t index)
      : TileStart(tiles.starts[index]),
        row_count(tiles.starts[index + 1].row - row),
        id_count(tiles.starts[index + 1].id - id),
        offsets(rows, tiles.first_id_indices, chunk) {}

  // The number of rows that end in the tile.
  int32_t row_count;
  int32_t id_count;
  RowOffsets offsets;
};

// The locations in shared memory of a tile's row index. With it, one population count maps an id to
// its row: it has a bit for the first id of each non-empty row, and a list of those rows.
struct RowIndexLayout {
  explicit RowIndexLayout(const Tiling& tiling)
      : rows((tiling.tile_cost + kIdsPerStep - 1) / kIdsPerStep * kIdsPerLane),
        source_offsets(rows + (tiling.tile_cost - 1) / tiling.min_row_cost + 2),
        end(source_offsets + (source_offsets - rows)) {}

  // The bitmap starts at word 0.
  int32_t rows;
  // For each listed row, the difference between its ids' indices in the source and in the job.
  int32_t source_offsets;
  int32_t end;
};

// Reads the ids of a tile that has some, kIdsPerStep at a time. All lanes must make the same calls.
template <class Warp>
class TileReader {
 public:
  // If `needs_rows` is set, each batch has its rows, relative to the first row of the tile.
  SP_DEVICE TileReader(Warp& warp, const ChunkList& rows, const Tile& tile,
                       const RowIndexLayout& layout, bool needs_rows)
      : warp_(warp), tile_(tile), layout_(layout) {
    const RowChunk chunk = rows.chunks[tile.chunk];
    source_ = chunk.source;
    ids_ = source_->ids;
    is_contiguous_ = chunk.is_contiguous();
    source_offset_ = chunk.first_id - tile.offsets.first_id();
    has_row_index_ = needs_rows || !is_contiguous_;
    if (is_contiguous_) PrefetchIds();
    if (has_row_index_) BuildRowIndex(chunk);
  }

  SP_DEVICE const Source& source() const { return *source_; }

  // Reads the ids from `offset` in the tile, which must follow the previous call's. A lane that is
  // past the end reads the last id again, so that no load is conditional.
  SP_DEVICE void Read(int32_t offset, LaneBatch& batch) {
    SP_UNROLL
    for (int i = 0; i < kIdsPerLane; ++i) {
      const int32_t local_index = offset + i * kWarpSize + warp_.lane();
      batch.indices[i] = static_cast<int32_t>(static_cast<uint32_t>(tile_.id) + local_index);
      batch.source_indices[i] = tile_.id + Min(local_index, tile_.id_count - 1);
      batch.rows[i] = 0;
    }
    if (has_row_index_) {
      SP_UNROLL
      for (int i = 0; i < kIdsPerLane; ++i) {
        const uint32_t row_starts = warp_.Load(offset / kWarpSize + i);
        const int32_t slot = last_slot_ + CountOnes(row_starts << (kWarpSize - 1 - warp_.lane()));
        last_slot_ += CountOnes(row_starts);
        batch.rows[i] = warp_.Load(layout_.rows + slot);
        if (!is_contiguous_) batch.source_indices[i] += warp_.Load(layout_.source_offsets + slot);
      }
    }
    if (is_contiguous_) {
      SP_UNROLL
      for (int32_t& index : batch.source_indices) index += source_offset_;
    }
    LoadIds(ids_, batch);
  }

 private:
  // Each lane requests a cache line, so that all of the tile's loads from memory overlap.
  SP_DEVICE void PrefetchIds() const {
    constexpr int32_t kLineBytes = 128;
    const int32_t id_bytes = ids_.wide() ? 8 : 4;
    const char* first =
        static_cast<const char*>(ids_.address()) + int64_t{tile_.id + source_offset_} * id_bytes;
    SP_NO_UNROLL
    for (int32_t offset = warp_.lane() * kLineBytes; offset < tile_.id_count * id_bytes;
         offset += kWarpSize * kLineBytes) {
      PrefetchToL2(first + offset);
    }
  }

  SP_DEVICE void BuildRowIndex(const RowChunk& chunk) {
    const int lane = warp_.lane();
    SP_NO_UNROLL
    for (int32_t word = lane; word < layout_.rows; word += kWarpSize) warp_.Store(word, 0);
    warp_.Sync();
    const int32_t first_chunk_row = tile_.row - tile_.offsets.first_row();
    const int32_t row_count = Min(tile_.row_count + 1, chunk.logical_row_count() - first_chunk_row);
    int32_t slot_count = 0;
    SP_NO_UNROLL
    for (int32_t first = 0; first < row_count; first += kWarpSize) {
      // Lanes past the last row get an empty range.
      const int32_t local_row = first + lane;
      const int32_t row_start = tile_.offsets(tile_.row + Min(local_row, row_count));
      const int32_t row_end = tile_.offsets(tile_.row + Min(local_row + 1, row_count));
      const int32_t begin = Max(row_start - tile_.id, 0);
      const bool has_ids = begin < Min(row_end - tile_.id, tile_.id_count);
      const uint32_t rows_with_ids = warp_.Ballot(has_ids);
      if (has_ids) {
        const int32_t slot = slot_count + CountOnes(rows_with_ids & ((1U << lane) - 1));
        warp_.Store(layout_.rows + slot, local_row);
        if (!is_contiguous_) {
          const int32_t start =
              chunk.GetRowStart(chunk.GetPhysicalRow(first_chunk_row + local_row));
          warp_.Store(layout_.source_offsets + slot, start - row_start);
        }
        warp_.AtomicOr(begin / kWarpSize, 1U << (begin % kWarpSize));
      }
      slot_count += CountOnes(rows_with_ids);
    }
    warp_.Sync();
  }

  Warp& warp_;
  const Tile& tile_;
  const RowIndexLayout& layout_;
  const Source* source_;
  Column ids_;
  bool is_contiguous_;
  bool has_row_index_;
  int32_t source_offset_;
  int32_t last_slot_ = -1;
};

}  // namespace sparseprep::cuda
