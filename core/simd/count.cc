// Rows are counted in blocks. The method for each block depends on its row lengths.
#include "core/simd/count.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "core/simd/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/count.cc"
#include "hwy/foreach_target.h"

#include "core/simd/count_packed-inl.h"
#include "core/simd/count_table-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {
namespace {

constexpr int64_t kMaxPackedShards = 16;
static_assert(kCountPadding <= kShardIndexPadding);

// If every row has one id, its length on a shard is 1 if the id's shard index matches, else 0.
template <class Shard, class Length>
void CountOneHot(const Block<Shard, Length>& block) {
  const CountTag<Length> d;
  const Shard* shards = block.shards;
  for (int64_t shard = 0; shard < block.shard_count(); ++shard) {
    const auto shard_index = hn::Set(d, static_cast<Length>(shard));
    block.totals[shard] +=
        WriteCounts(block.row_count, block.GetCounts(shard), [=](int64_t row) HWY_ATTR {
          return hn::IfThenElseZero(hn::Eq(LoadPromoted(d, shards + row), shard_index),
                                    hn::Set(d, 1));
        });
  }
}

// If no row has more than one id, the empty rows act as if they had one on no shard.
template <class Shard, class Length>
void CountAtMostOneHot(Block<Shard, Length> block) {
  Shard row_shards[kMaxBlockRows + kCountPadding];
  std::fill_n(row_shards + block.row_count, kCountPadding, 0);
  const Shard* next = block.shards;
#pragma GCC unroll 4
  for (int64_t row = 0; row < block.row_count; ++row) {
    row_shards[row] = static_cast<Shard>(*next | (block.lengths[row] - 1));
    next += block.lengths[row];
  }
  block.shards = row_shards;
  CountOneHot(block);
}

// Returns false if a row has several ids, or a shard index does not fit in a lane of lengths.
template <class Shard, class Length>
bool CountSingleIds(const Block<Shard, Length>& block, LengthSummary summary) {
  if constexpr (sizeof(Shard) <= sizeof(Length)) {
    if (summary.min == 1 && summary.max == 1) {
      CountOneHot(block);
      return true;
    }
    if (summary.max <= 1 && block.shard_count() <= std::numeric_limits<Shard>::max()) {
      CountAtMostOneHot(block);
      return true;
    }
  }
  return false;
}

// Returns how many of `length` shard indices equal `value` in the bits of `mask`.
HWY_INLINE int32_t CountMatches(const uint8_t* shards, int64_t length, uint8_t mask,
                                uint8_t value) {
  const hn::ScalableTag<uint8_t> d;
  const int64_t lanes = hn::Lanes(d);
  const auto find_matches = [=](int64_t i) HWY_ATTR {
    return hn::Eq(hn::And(hn::LoadU(d, shards + i), hn::Set(d, mask)), hn::Set(d, value));
  };
  int32_t count = 0;
  int64_t i = 0;
  for (; i + lanes <= length; i += lanes) count += hn::CountTrue(d, find_matches(i));
  return count + hn::CountTrue(d, hn::And(find_matches(i), hn::FirstN(d, length - i)));
}

#if SPARSEPREP_HAS_256

// Counts the rows of at least `min_length` ids, with one comparison per shard for each vector.
template <class Length>
void CountLongRows(const Block<uint8_t, Length>& block, int32_t min_length) {
  const uint8_t* shards = block.shards;
  for (int64_t row = 0; row < block.row_count; shards += block.lengths[row++]) {
    const int32_t length = block.lengths[row];
    if (length < min_length) continue;
    for (int64_t shard = 0; shard < block.shard_count(); ++shard) {
      const int32_t count = CountMatches(shards, length, UINT8_MAX, shard);
      block.GetCounts(shard)[row] = static_cast<Length>(count);
      block.totals[shard] += count;
    }
  }
}

template <class Length>
void CountPacked(const Block<uint8_t, Length>& block, int32_t max_length) {
  // For one-byte lengths, the caller guarantees that no count overflows.
  const bool may_overflow = sizeof(Length) > 1 && max_length > kMaxNarrowLength;
  for (int64_t first = 0; first < block.shard_count(); first += PackedCounts::kShardCount) {
    PackedCounts counts(block.lengths, block.row_count, block.shards, block.id_count, first);
    if (may_overflow) counts.ClearLongRows(block.lengths);
    const int64_t end = std::min(first + PackedCounts::kShardCount, block.shard_count());
    for (int64_t shard = first; shard < end; ++shard) {
      block.totals[shard] +=
          CopyCounts(counts.GetCounts(shard - first), block.row_count, block.GetCounts(shard));
    }
  }
  if (may_overflow) CountLongRows(block, kMaxNarrowLength + 1);
}

// Returns false if there are too many shards: both vector methods take time proportional to the
// shard count.
template <class Length>
bool CountFewShards(const Block<uint8_t, Length>& block, int32_t max_length) {
  if (block.shard_count() <= 32 && block.id_count > block.row_count * kMaxNarrowLength) {
    CountLongRows(block, 0);
    return true;
  }
  // A second pass over the rows is faster only if they have many ids.
  const bool has_short_rows = block.id_count < 10 * block.row_count;
  if (block.shard_count() > (has_short_rows ? PackedCounts::kShardCount : kMaxPackedShards))
    return false;
  CountPacked(block, max_length);
  return true;
}

#endif  // SPARSEPREP_HAS_256

template <class Shard, class Length>
bool CountFewShards(const Block<Shard, Length>& /*block*/, int32_t /*max_length*/) {
  return false;
}

template <class Shard, class Length>
void CountBlocks(std::span<const int32_t> lengths, const Shard* shards, Length* output_lengths,
                 const ShardCounts& out, Allocator& allocator) {
  std::optional<CounterTable<Length>> counter_table;
  // With many shards, memory bandwidth depends on long sequential writes to each.
  const int64_t block_rows =
      std::ssize(out.first_rows) <= kMaxPackedShards ? kMaxPackedRows : kMaxBlockRows;
  for (int64_t first = 0; first < std::ssize(lengths); first += block_rows) {
    const int64_t row_count = std::min(block_rows, std::ssize(lengths) - first);
    const LengthSummary summary = SummarizeLengths(&lengths[first], row_count);
    const Block<Shard, Length> block{.lengths = &lengths[first],
                                     .row_count = row_count,
                                     .shards = shards,
                                     .id_count = summary.sum,
                                     .output_lengths = output_lengths + first,
                                     .first_rows = out.first_rows,
                                     .totals = out.totals};
    if (!CountSingleIds(block, summary) && !CountFewShards(block, summary.max)) {
      if (!counter_table) {
        counter_table.emplace(block.shard_count(), std::ssize(lengths), allocator);
      }
      counter_table->CountBlock(block);
    }
    shards += summary.sum;
  }
}

// A sufficient condition for a row's counts to be narrow, which is faster than counting each shard:
// it counts the shards that are equal modulo 8 together.
bool AreGroupCountsNarrow(const uint8_t* shards, int64_t length) {
  constexpr uint8_t kGroupCount = 8;
  if (length > kGroupCount * kMaxNarrowLength) return false;
  for (uint8_t group = 0; group < kGroupCount; ++group) {
    if (CountMatches(shards, length, kGroupCount - 1, group) > kMaxNarrowLength) return false;
  }
  return true;
}

bool AreGroupCountsNarrow(const uint16_t* /*shards*/, int64_t /*length*/) { return false; }

template <class Shard>
bool AreCountsNarrowTyped(std::span<const int32_t> lengths, const Shard* shards,
                          int64_t shard_count) {
  std::vector<uint8_t> counts;
  for (const int32_t length : lengths) {
    if (length > kMaxNarrowLength && !AreGroupCountsNarrow(shards, length)) {
      counts.assign(shard_count, 0);
      for (const Shard shard : std::span(shards, length)) {
        if (++counts[shard] == 0) return false;
      }
    }
    shards += length;
  }
  return true;
}

}  // namespace

void CountByShard(std::span<const int32_t> row_lengths, ShardColumn shards, const ShardCounts& out,
                  Allocator& allocator) {
  shards.Visit([&](const auto* typed) HWY_ATTR {
    out.lengths.Visit([&](auto* output_lengths) HWY_ATTR {
      CountBlocks(row_lengths, typed, output_lengths, out, allocator);
    });
  });
}

bool AreCountsNarrow(std::span<const int32_t> row_lengths, ShardColumn shards,
                     int64_t shard_count) {
  return shards.Visit([&](const auto* typed) HWY_ATTR {
    return AreCountsNarrowTyped(row_lengths, typed, shard_count);
  });
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(CountByShard);
HWY_EXPORT(AreCountsNarrow);

bool AreCountsNarrow(std::span<const int32_t> row_lengths, ShardColumn shards,
                     int64_t shard_count) {
  return HWY_DYNAMIC_DISPATCH(AreCountsNarrow)(row_lengths, shards, shard_count);
}

void CountByShard(std::span<const int32_t> row_lengths, ShardColumn shards, const ShardCounts& out,
                  Allocator& allocator) {
  HWY_DYNAMIC_DISPATCH(CountByShard)(row_lengths, shards, out, allocator);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
