// Counts short rows on 8 shards at a time, with no branch on any length. The 8 counts are the bytes
// of one 64-bit word, so a row's counts are the difference between the prefix sums at its two ends.
// If no count exceeds 255, that difference is exact, even if the prefix sums carry between bytes.
#if defined(SPARSEPREP_COUNT_PACKED_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEPREP_COUNT_PACKED_INL_H_
#undef SPARSEPREP_COUNT_PACKED_INL_H_
#else
#define SPARSEPREP_COUNT_PACKED_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/simd/count_block-inl.h"
#include "core/simd/rows.h"

#if SPARSEPREP_HAS_256
HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

class PackedCounts {
 public:
  static constexpr int64_t kShardCount = 8;

  // Counts the kShardCount shards that start at `first_shard`, which must be below 128.
  PackedCounts(const int32_t* lengths, int64_t row_count, const uint8_t* shards, int64_t id_count,
               int64_t first_shard)
      : row_count_(row_count), first_shard_(static_cast<uint8_t>(first_shard)) {
    ReadRowEnds(lengths, shards, id_count);
    ComputeRowCounts();
  }

  // Sets the counts of rows longer than kMaxNarrowLength, which may have overflowed, to 0.
  void ClearLongRows(const int32_t* lengths) {
    for (int64_t row = 0; row < row_count_; ++row) {
      if (lengths[row] <= kMaxNarrowLength) continue;
      for (uint8_t* counts : counts_) counts[row] = 0;
    }
  }

  // Returns each row's count on one of the shards, padded to a multiple of 32 rows.
  const uint8_t* GetCounts(int64_t shard) const { return counts_[shard]; }

 private:
  using D8 = hn::FixedTag<uint8_t, 32>;
  using D64 = hn::FixedTag<uint64_t, 4>;
  using V64 = hn::Vec<D64>;

  static constexpr int64_t kWindowSize = 8192;

  // Returns the packed counts of each group of 8 shard indices. No count exceeds 4 bits, so two
  // shards share a byte in the intermediate results.
  HWY_INLINE V64 CountGroups(const uint8_t* shards) const {
    const D8 d;
    // The addition sets the top bit for other shards, so the table lookup returns 0 for them.
    const auto index =
        hn::SaturatedAdd(hn::Sub(hn::LoadU(d, shards), hn::Set(d, first_shard_)), hn::Set(d, 0x78));
    const auto count_shard_pair = [&](int low_shard) HWY_ATTR {
      const V64 table = hn::Set(D64(), uint64_t{0x10'00'00'00'01} << (8 * low_shard));
      return hn::SumsOf8(hn::TableLookupBytesOr0(hn::BitCast(d, table), index));
    };
    const V64 nibbles = hn::Or(
        hn::Or(count_shard_pair(0), hn::ShiftLeft<8>(count_shard_pair(1))),
        hn::Or(hn::ShiftLeft<16>(count_shard_pair(2)), hn::ShiftLeft<24>(count_shard_pair(3))));
    return hn::And(hn::Or(nibbles, hn::ShiftLeft<28>(nibbles)), hn::Set(D64(), 0x0F0F0F0F0F0F0F0F));
  }

  // Records, for the end of each row, the prefix sum before the group of 8 ids that contains it,
  // and the part of that group that precedes it.
  void ReadRowEnds(const int32_t* HWY_RESTRICT lengths, const uint8_t* HWY_RESTRICT shards,
                   int64_t id_count) {
    const D64 d;
    HWY_ALIGN uint64_t before_group[kWindowSize / 8];
    V64 running_total = hn::Zero(d);
    const int64_t row_count = row_count_;
    int64_t row = 0;
    // The end of the current row, relative to the start of the window.
    uint64_t end = lengths[0];
    for (; row < row_count; shards += kWindowSize, id_count -= kWindowSize, end -= kWindowSize) {
      for (int64_t i = 0; i <= std::min(id_count, kWindowSize - 1); i += 32) {
        const V64 group_counts = CountGroups(shards + i);
        const auto [inclusive, total] = ComputePrefixSum(d, group_counts);
        hn::Store(hn::Add(running_total, hn::Sub(inclusive, group_counts)), d,
                  before_group + i / 8);
        running_total = hn::Add(running_total, total);
      }
      while (end < kWindowSize) {
        uint64_t group;
        std::memcpy(&group, shards + end / 8 * 8, sizeof(group));
        last_groups_[row] = group | ~uint64_t{0} << (end % 8 * 8);
        totals_[kFirstTotalIndex + row] = before_group[end / 8];
        if (++row == row_count) break;
        end += lengths[row];
      }
    }
  }

  void ComputeRowCounts() {
    const D64 d;
    totals_[kFirstTotalIndex - 1] = 0;
    for (int64_t row = row_count_; row % 32 != 0; ++row) {
      totals_[kFirstTotalIndex + row] = last_groups_[row] = 0;
    }
    for (int64_t row = 0; row < row_count_; row += 4) {
      const V64 partial_counts = CountGroups(reinterpret_cast<const uint8_t*>(last_groups_ + row));
      hn::Store(hn::Add(hn::Load(d, totals_ + kFirstTotalIndex + row), partial_counts), d,
                totals_ + kFirstTotalIndex + row);
    }
    for (int64_t row = 0; row < row_count_; row += 32) TransposeCounts(row);
  }

  // Converts the totals of 32 rows to their counts on each shard. Each half of a vector transposes
  // 16 rows, so that no shuffle crosses halves.
  HWY_INLINE void TransposeCounts(int64_t first_row) {
    const D8 d;
    const hn::Half<D64> half;
    const auto load_totals = [&](int64_t row) HWY_ATTR {
      const uint64_t* totals = totals_ + kFirstTotalIndex + first_row + row;
      return hn::Combine(D64(), hn::LoadU(half, totals + 16), hn::LoadU(half, totals));
    };
    hn::Vec<D8> vectors[kShardCount];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kShardCount; ++i) {
      vectors[i] = hn::BitCast(d, hn::Sub(load_totals(2 * i), load_totals(2 * i - 1)));
    }
    // Each round rotates the 7 bits of a byte's index (4 for the row, 3 for the shard) by one.
#pragma GCC unroll 4
    for (int round = 0; round < 4; ++round) {
      hn::Vec<D8> shuffled[kShardCount];
#pragma GCC unroll 4
      for (int64_t i = 0; i < kShardCount / 2; ++i) {
        shuffled[2 * i] = hn::InterleaveLower(d, vectors[i], vectors[i + kShardCount / 2]);
        shuffled[2 * i + 1] = hn::InterleaveUpper(d, vectors[i], vectors[i + kShardCount / 2]);
      }
#pragma GCC unroll 8
      for (int64_t i = 0; i < kShardCount; ++i) vectors[i] = shuffled[i];
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < kShardCount; ++i) hn::Store(vectors[i], d, counts_[i] + first_row);
  }

  // The index of the first total in `totals_`. It reserves space for a preceding zero, and keeps
  // that total aligned.
  static constexpr int64_t kFirstTotalIndex = 4;

  const int64_t row_count_;
  const uint8_t first_shard_;
  HWY_ALIGN uint64_t last_groups_[kMaxPackedRows];
  HWY_ALIGN uint64_t totals_[kFirstTotalIndex + kMaxPackedRows];
  HWY_ALIGN uint8_t counts_[kShardCount][kMaxPackedRows];
};

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SPARSEPREP_HAS_256

#endif  // SPARSEPREP_COUNT_PACKED_INL_H_
