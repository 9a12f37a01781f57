#pragma once

#include <cstdint>
#include <span>

#include "core/base/column.h"
#include "core/simd/rows.h"
#include "sparseprep/allocator.h"

namespace sparseprep {

// These functions may read this many shard indices beyond the last id's.
inline constexpr int64_t kShardIndexPadding = 64;

// The outputs of CountByShard for one task, for each of its key's shards.
struct ShardCounts {
  // Shard s's lengths start at lengths[first_rows[s]].
  MutableLengthColumn lengths;
  std::span<const int32_t> first_rows;
  // The id count of shard s is added to totals[s].
  int32_t* totals;
};

// Counts each row's ids on each shard. `shards` contains the shard index of every id. If
// `out.lengths` is narrow, every count must be at most kMaxNarrowLength.
void CountByShard(std::span<const int32_t> row_lengths, ShardColumn shards, const ShardCounts& out,
                  Allocator& allocator);

// Returns whether every count that CountByShard would write is at most kMaxNarrowLength. It reads
// only the shard indices of longer rows.
bool AreCountsNarrow(std::span<const int32_t> row_lengths, ShardColumn shards, int64_t shard_count);

}  // namespace sparseprep
