// Gather and partition with one warp for each tile.
#pragma once

#include <cstdint>

#include "core/cuda/jobs.h"
#include "core/cuda/kernels/id_batch.h"
#include "core/cuda/kernels/tile.h"

namespace sparseprep::cuda {

// The parameters that the kernels share.
struct TileKernel {
  PartitionJob job;
  TileList tiles;
  RowIndexLayout row_index;
};

// Copies a tile's lengths and ids to its key's only shard.
struct GatherKernel : TileKernel {
  template <class Warp>
  SP_DEVICE void operator()(Warp& warp, int32_t index) const {
    const Tile tile(job.rows, tiles, index);
    const KeyRules& key = job.keys[tile.key];
    if (job.out.lengths != nullptr) {
      int32_t* lengths = job.out.lengths + (tile.row + key.destinations->row_offset);
      for (int32_t row = warp.lane(); row < tile.row_count; row += kWarpSize) {
        lengths[row] = tile.offsets(tile.row + row + 1) - tile.offsets(tile.row + row);
      }
    }
    if (tile.id_count == 0) return;

    const int32_t output_offset = key.id_offset;
    const IdProcessor processor(job, tile.key, job.status);
    const OutputWriter writer{job.out, nullptr};
    TileReader reader(warp, job.rows, tile, row_index, static_cast<bool>(job.out.positions));
    for (int32_t offset = 0; offset < tile.id_count; offset += kIdsPerStep) {
      LaneBatch batch;
      reader.Read(offset, batch);
      processor.Process(batch, tile.id + tile.id_count);
      int32_t output_indices[kIdsPerLane];
      SP_UNROLL
      for (int i = 0; i < kIdsPerLane; ++i) {
        output_indices[i] = static_cast<int32_t>(int64_t{batch.indices[i]} + output_offset);
      }
      writer.Write(batch, output_indices, reader.source(),
                   [&](int32_t row) { return tile.offsets(tile.row + row); });
    }
  }
};

// For each tile and each shard of its key, at the index that `Destination` gives.
struct TileCounters {
  // The tile's id count. A prefix sum turns it into the output index of the tile's first id.
  int32_t* cursors;
  // The id count of the row that the tile leaves unfinished.
  int32_t* carries;
};

// Counts a tile's ids by shard and row in shared memory, and writes the counts as the result's
// lengths. It writes the zeros too, so the lengths need no fill.
struct CountKernel : TileKernel {
  int32_t GetWordCount() const {
    return row_index.end + job.tiling.tile_cost + 3 * job.tiling.max_row_cost;
  }

  template <class Warp>
  SP_DEVICE void operator()(Warp& warp, int32_t index) const {
    const Tile tile(job.rows, tiles, index);
    const int32_t shard_count = job.keys[tile.key].shard_count;
    const Destination* destinations = job.keys[tile.key].destinations;
    // Each shard has a counter for each row that ends, one for the next row, and one for its total.
    const int32_t stride = tile.row_count + 2;
    const int32_t histogram = row_index.end;
    for (int32_t i = warp.lane(); i < shard_count * stride; i += kWarpSize) {
      warp.Store(histogram + i, 0);
    }
    if (tile.id_count > 0) {
      const IdProcessor processor(job, tile.key, job.status);
      // This also orders the stores above before the increments.
      TileReader reader(warp, job.rows, tile, row_index, /*needs_rows=*/true);
      for (int32_t offset = 0; offset < tile.id_count; offset += kIdsPerStep) {
        LaneBatch batch;
        reader.Read(offset, batch);
        processor.Process(batch, tile.id + tile.id_count);
        SP_UNROLL
        for (int i = 0; i < kIdsPerLane; ++i) {
          if (batch.shards[i] == kNoShard) continue;
          warp.AtomicIncrement(histogram + batch.shards[i] * stride + batch.rows[i]);
          warp.AtomicIncrement(histogram + batch.shards[i] * stride + stride - 1);
        }
      }
    }
    warp.Sync();

    SP_NO_UNROLL
    for (int32_t shard = warp.lane(); shard < shard_count; shard += kWarpSize) {
      const int32_t counter = index + LoadReadOnly(&destinations[shard].counter_offset);
      counters.carries[counter] = warp.Load(histogram + shard * stride + stride - 2);
      counters.cursors[counter] = warp.Load(histogram + shard * stride + stride - 1);
    }
    // The prefix sum has one more element, which becomes the total.
    if (index == 0 && warp.lane() == 0) counters.cursors[job.tiling.counter_count] = 0;

    // The reciprocal is exact for numerators and divisors below 2^16.
    const uint32_t reciprocal = UINT32_MAX / stride + 1;
    int32_t* lengths = job.out.lengths + tile.row;
    for (int32_t i = warp.lane(); i < shard_count * stride; i += kWarpSize) {
      const auto shard =
          static_cast<int32_t>(uint64_t{reciprocal} * static_cast<uint32_t>(i) >> 32);
      const int32_t row = i - shard * stride;
      const int32_t output_row = LoadReadOnly(&destinations[shard].row_offset) + row;
      const int32_t length = warp.Load(histogram + i);
      if (row < tile.row_count) lengths[output_row] = length;
    }
  }

  TileCounters counters;
};

// Writes a tile's ids at its cursors. Ballots rank the lanes that share a shard, which keeps the
// ids in order.
struct ScatterKernel : TileKernel {
  int32_t GetWordCount() const { return row_index.end + job.tiling.max_row_cost; }

  template <class Warp>
  SP_DEVICE void operator()(Warp& warp, int32_t launch_index) const {
    WriteShardEnds(warp, launch_index);
    // The count pass left the last ids in the L2 cache.
    const int32_t index = job.tiling.tile_count - 1 - launch_index;
    const Tile tile(job.rows, tiles, index);
    if (tile.id_count == 0) return;
    TileReader reader(warp, job.rows, tile, row_index, static_cast<bool>(job.out.positions));

    const int32_t shard_count = job.keys[tile.key].shard_count;
    const Destination* destinations = job.keys[tile.key].destinations;
    SP_NO_UNROLL
    for (int32_t shard = warp.lane(); shard < shard_count; shard += kWarpSize) {
      const Destination destination = destinations[shard];
      warp.Store(row_index.end + shard, counters.cursors[index + destination.counter_offset]);
      if (const int32_t carry = counters.carries[index + destination.counter_offset]) {
        AtomicAdd(job.out.lengths + (tile.row + tile.row_count + destination.row_offset), carry);
      }
    }
    warp.Sync();

    const IdProcessor processor(job, tile.key, /*status=*/nullptr);
    const OutputWriter writer{job.out, kept_before};
    for (int32_t offset = 0; offset < tile.id_count; offset += kIdsPerStep) {
      LaneBatch batch;
      reader.Read(offset, batch);
      processor.Process(batch, tile.id + tile.id_count);
      int32_t output_indices[kIdsPerLane];
      AssignOutputIndices(warp, batch.shards, shard_count, output_indices);
      writer.Write(batch, output_indices, reader.source(),
                   [&](int32_t row) { return tile.offsets(tile.row + row); });
    }
  }

  // A kernel of its own would cost more than this work.
  template <class Warp>
  SP_DEVICE void WriteShardEnds(Warp& warp, int32_t launch_index) const {
    SP_NO_UNROLL
    for (int64_t shard = int64_t{launch_index} * kWarpSize + warp.lane(); shard < job.shard_count;
         shard += int64_t{job.tiling.tile_count} * kWarpSize) {
      job.shard_ends[shard] = counters.cursors[job.tiling.counter_ends[shard]];
    }
  }

  template <class Warp>
  SP_DEVICE void AssignOutputIndices(Warp& warp, const int32_t (&shards)[kIdsPerLane],
                                     int32_t shard_count,
                                     int32_t (&output_indices)[kIdsPerLane]) const {
    // The lanes whose id has the same shard as this lane's.
    uint32_t peers[kIdsPerLane];
    SP_UNROLL
    for (int i = 0; i < kIdsPerLane; ++i) peers[i] = warp.Ballot(shards[i] != kNoShard);
    SP_NO_UNROLL
    for (int32_t bit = 1; bit < shard_count; bit *= 2) {
      SP_UNROLL
      for (int i = 0; i < kIdsPerLane; ++i) {
        const bool is_set = (shards[i] & bit) != 0;
        const uint32_t lanes_with_bit = warp.Ballot(is_set);
        peers[i] &= is_set ? lanes_with_bit : ~lanes_with_bit;
      }
    }
    SP_UNROLL
    for (int i = 0; i < kIdsPerLane; ++i) {
      const bool is_kept = shards[i] != kNoShard;
      const int32_t cursor = row_index.end + shards[i];
      output_indices[i] = CountOnes(peers[i] & ((1U << warp.lane()) - 1));
      if (is_kept) output_indices[i] += warp.Load(cursor);
      warp.Sync();
      if (is_kept && peers[i] >> warp.lane() == 1) warp.Store(cursor, output_indices[i] + 1);
      warp.Sync();
    }
  }

  TileCounters counters;
  const int32_t* kept_before;
};

template <class System>
void GatherTiles(System& system, const PartitionJob& job) {
  const GatherKernel kernel{{job, FindTiles(system, job), RowIndexLayout(job.tiling)}};
  system.ForEachWarp(job.tiling.tile_count, kernel.row_index.end, kernel);
}

// Reads each id twice and writes it once. `kept_before` is as in OutputWriter.
template <class System>
void PartitionTiles(System& system, const PartitionJob& job, const int32_t* kept_before) {
  const TileKernel parameters{job, FindTiles(system, job), RowIndexLayout(job.tiling)};
  const int64_t counter_count = job.tiling.counter_count;
  const TileCounters counters{.cursors = AllocateScratch<int32_t>(system, counter_count + 1),
                              .carries = AllocateScratch<int32_t>(system, counter_count)};
  const CountKernel count{parameters, counters};
  system.ForEachWarp(job.tiling.tile_count, count.GetWordCount(), count);
  system.ExclusiveSum(counters.cursors, counter_count + 1);
  const ScatterKernel scatter{parameters, counters, kept_before};
  system.ForEachWarp(job.tiling.tile_count, scatter.GetWordCount(), scatter);
}

}  // namespace sparseprep::cuda
