// A block of rows to count, and the stores that every counting method shares. `Length` is the type
// of the output lengths: uint8_t or int32_t.
#if defined(SPARSEPREP_COUNT_BLOCK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEPREP_COUNT_BLOCK_INL_H_
#undef SPARSEPREP_COUNT_BLOCK_INL_H_
#else
#define SPARSEPREP_COUNT_BLOCK_INL_H_
#endif

#include <cstdint>
#include <cstring>
#include <span>

#include "core/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

inline constexpr int64_t kMaxBlockRows = 4096;
// The block size for PackedCounts, whose arrays must stay in L1.
inline constexpr int64_t kMaxPackedRows = 512;
// WriteCounts may read the counts of this many rows beyond the last.
inline constexpr int64_t kCountPadding = 64;

template <class Shard, class Length>
struct Block {
  const int32_t* lengths;
  int64_t row_count;
  const Shard* shards;
  int64_t id_count;

  // As in ShardCounts, but offset by the index of the block's first row.
  Length* output_lengths;
  std::span<const int32_t> first_rows;
  int32_t* totals;

  int64_t shard_count() const { return std::ssize(first_rows); }
  Length* GetCounts(int64_t shard) const { return output_lengths + first_rows[shard]; }
};

template <class Length>
using CountTag = hn::CappedTag<Length, 32>;

template <class D, class In>
HWY_INLINE hn::Vec<D> LoadPromoted(D d, const In* from) {
  if constexpr (sizeof(In) == sizeof(hn::TFromD<D>)) {
    return hn::LoadU(d, from);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<In, D>(), from));
  }
}

// Returns a vector with the same sum as `counts`, whose lanes are wide enough to accumulate.
template <class V>
HWY_INLINE auto WidenForSum(V counts) {
  if constexpr (sizeof(hn::TFromV<V>) == 1) {
    return hn::SumsOf8(counts);
  } else {
    return counts;
  }
}

// Writes exactly `row_count` counts, and returns their sum. `get_counts(row)` returns the vector of
// counts that starts at `row`.
template <class Length, class GetCounts>
HWY_INLINE int32_t WriteCounts(int64_t row_count, Length* HWY_RESTRICT counts,
                               const GetCounts& get_counts) {
  constexpr CountTag<Length> kTag;
  constexpr int64_t kCountLanes = hn::MaxLanes(kTag);
  // The last vector overlaps the previous one, so the overlapping lanes are excluded from the sum.
  const int64_t tail_start = (row_count - 1) / kCountLanes * kCountLanes;
  const bool is_partial = row_count < kCountLanes;
  const auto tail = get_counts(is_partial ? 0 : row_count - kCountLanes);
  auto sums =
      WidenForSum(is_partial ? hn::IfThenElseZero(hn::FirstN(kTag, row_count), tail)
                             : hn::IfThenZeroElse(
                                   hn::FirstN(kTag, tail_start + kCountLanes - row_count), tail));
  if (is_partial) {
    HWY_ALIGN Length buffer[kCountLanes];
    hn::Store(tail, kTag, buffer);
    std::memcpy(counts, buffer, row_count * sizeof(Length));
  } else {
    // A short range prefetches the shard's next one, and a long range prefetches within itself.
    const size_t bytes = row_count * sizeof(Length);
    const size_t prefetch_distance = bytes <= 2048 ? bytes : 512;
#pragma GCC unroll 2
    for (int64_t row = 0; row < tail_start; row += kCountLanes) {
      const auto values = get_counts(row);
      PrefetchForLaterWrite(counts + row, prefetch_distance);
      hn::StoreU(values, kTag, counts + row);
      sums = hn::Add(sums, WidenForSum(values));
    }
    PrefetchForLaterWrite(counts + row_count - 1, prefetch_distance);
    hn::StoreU(tail, kTag, counts + row_count - kCountLanes);
  }
  return static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(hn::DFromV<decltype(sums)>(), sums)));
}

// Copies `row_count` counts, and returns their sum.
template <class In, class Length>
HWY_INLINE int32_t CopyCounts(const In* from, int64_t row_count, Length* counts) {
  return WriteCounts(row_count, counts, [from](int64_t row) HWY_ATTR {
    return LoadPromoted(CountTag<Length>(), from + row);
  });
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SPARSEPREP_COUNT_BLOCK_INL_H_
