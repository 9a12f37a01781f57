// Counts rows for any number of shards. It increments a small table that stays in cache, because
// the output lengths of different shards tend to map to the same cache sets.
#if defined(SPARSEPREP_COUNT_TABLE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEPREP_COUNT_TABLE_INL_H_
#undef SPARSEPREP_COUNT_TABLE_INL_H_
#else
#define SPARSEPREP_COUNT_TABLE_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/simd/count_block-inl.h"
#include "sparseprep/allocator.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

template <class Length>
class CounterTable {
 public:
  CounterTable(int64_t shard_count, int64_t row_count, Allocator& allocator)
      : row_count_(std::min(row_count,
                            std::clamp<int64_t>(kTargetCounterCount / shard_count /
                                                    kCountersPerCacheLine * kCountersPerCacheLine,
                                                kCountersPerCacheLine, kMaxBlockRows))),
        // An odd number of cache lines spreads the shards over all cache sets.
        stride_(row_count_ <= kCountersPerCacheLine
                    ? row_count_
                    : ((row_count_ + kCountersPerCacheLine - 1) / kCountersPerCacheLine | 1) *
                          kCountersPerCacheLine),
        counters_(allocator, shard_count * stride_ + kCountPadding) {}

  template <class Shard>
  void CountBlock(const Block<Shard, Length>& block) {
    const Shard* shards = block.shards;
    for (int64_t first = 0; first < block.row_count; first += row_count_) {
      const int64_t row_count = std::min(row_count_, block.row_count - first);
      std::memset(counters_.data(), 0, counters_.size() * sizeof(Length));
      shards = AccumulateRows(block.lengths + first, row_count, shards);
      for (int64_t shard = 0; shard < block.shard_count(); ++shard) {
        block.totals[shard] += CopyCounts(counters_.data() + shard * stride_, row_count,
                                          block.GetCounts(shard) + first);
      }
    }
  }

 private:
  // Narrow counters need more rows for each shard's output to be a long sequential write.
  static constexpr int64_t kTargetCounterCount = sizeof(Length) == 1 ? 1 << 18 : 1 << 14;
  static constexpr int64_t kCountersPerCacheLine = 64 / sizeof(Length);
  static constexpr int32_t kMaxShortRowLength = 32;
  static constexpr int64_t kRowIndexBufferSize = 2048;

  template <class Shard>
  const Shard* AccumulateRows(const int32_t* lengths, int64_t row_count,
                              const Shard* HWY_RESTRICT shards) {
    Length* HWY_RESTRICT counters = counters_.data();
    const int64_t stride = stride_;
    // Each id's row index is buffered first, so that no branch depends on a short row's length.
    const hn::CappedTag<uint16_t, kMaxShortRowLength> d;
    uint16_t row_indices[kRowIndexBufferSize + kMaxShortRowLength];
    for (int64_t row = 0; row < row_count;) {
      int64_t buffered_count = 0;
      for (; row < row_count && lengths[row] <= kMaxShortRowLength &&
             buffered_count < kRowIndexBufferSize;
           buffered_count += lengths[row++]) {
        for (size_t i = 0; i < kMaxShortRowLength; i += hn::Lanes(d)) {
          hn::StoreU(hn::Set(d, row), d, row_indices + buffered_count + i);
        }
      }
#pragma GCC unroll 4
      for (int64_t i = 0; i < buffered_count; ++i) ++counters[shards[i] * stride + row_indices[i]];
      shards += buffered_count;
      for (; row < row_count && lengths[row] > kMaxShortRowLength; shards += lengths[row++]) {
        const int64_t length = lengths[row];
#pragma GCC unroll 4
        for (int64_t i = 0; i < length; ++i) ++counters[shards[i] * stride + row];
      }
    }
    return shards;
  }

  const int64_t row_count_;
  const int64_t stride_;
  Buffer<Length> counters_;
};

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SPARSEPREP_COUNT_TABLE_INL_H_
