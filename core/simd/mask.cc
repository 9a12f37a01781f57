#include "core/simd/mask.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/mask.cc"
#include "hwy/foreach_target.h"

#include "core/base/bits.h"
#include "core/simd/compress-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

int64_t CountMask(const uint8_t* mask, int64_t count) {
  // A sum of 8-bit lanes needs no widening, and this many cannot overflow it.
  constexpr int64_t kBlockSize = 192;
  int64_t total = 0;
  for (int64_t start = 0; start < count; start += kBlockSize) {
    uint8_t sum = 0;
    for (int64_t i = start; i < std::min(start + kBlockSize, count); ++i) sum += mask[i];
    total += sum;
  }
  return total;
}

int64_t ListKeptIndices(const uint8_t* mask, int64_t count, int64_t* HWY_RESTRICT indices) {
  const hn::CappedTag<uint64_t, 8> d;
  int64_t kept_count = 0;
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    uint64_t bytes;
    std::memcpy(&bytes, mask + i, sizeof(bytes));
    // The products have the 8 bytes' low bits, and their sum, in the top byte.
    const uint8_t* bit_indices = kSetBitIndices<uint8_t>[bytes * 0x0102040810204080 >> 56].data();
    for (size_t lane = 0; lane < 8; lane += hn::Lanes(d)) {
      const auto narrow = hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), bit_indices + lane);
      const auto wide =
          hn::PromoteTo(d, hn::PromoteTo(hn::Rebind<uint32_t, decltype(d)>(), narrow));
      hn::StoreU(hn::Add(wide, hn::Set(d, i)), d,
                 reinterpret_cast<uint64_t*>(indices + kept_count + lane));
    }
    kept_count += static_cast<int64_t>(bytes * 0x0101010101010101 >> 56);
  }
  for (; i < count; kept_count += mask[i++]) indices[kept_count] = i;
  return kept_count;
}

void CountMaskByRow(const uint8_t* mask, const int32_t* lengths, int64_t row_count,
                    int32_t* kept_lengths) {
  // A short row is one vector load, which may extend into the next rows. That avoids the
  // mispredicted exit of a loop over its elements. Rows from `tail_start` on are too near the end.
  const hn::ScalableTag<uint8_t> d;
  const auto lane_count = static_cast<int64_t>(hn::Lanes(d));
  int64_t tail_start = row_count;
  for (int64_t tail_size = 0; tail_start > 0 && tail_size < lane_count;) {
    tail_size += lengths[--tail_start];
  }
  for (int64_t row = 0; row < row_count; ++row) {
    const int32_t length = lengths[row];
    if (row < tail_start && length <= lane_count) {
      const auto is_kept = hn::Ne(hn::LoadU(d, mask), hn::Zero(d));
      kept_lengths[row] =
          static_cast<int32_t>(hn::CountTrue(d, hn::And(is_kept, hn::FirstN(d, length))));
    } else {
      kept_lengths[row] = static_cast<int32_t>(CountMask(mask, length));
    }
    mask += length;
  }
}

template <class From, class To>
int64_t CompressTyped(const From* from, const uint8_t* mask, int64_t count, To* to) {
  int64_t kept_count = 0;
  int64_t i = 0;
#if SPARSEPREP_HAS_COMPRESS
  if constexpr (std::is_same_v<From, To>) {
    const hn::ScalableTag<To> d;
    static_assert(sizeof(hn::Vec<decltype(d)>) <= kCompressPadding * sizeof(To));
    const hn::Rebind<int32_t, decltype(d)> d32;
    const hn::Rebind<uint8_t, decltype(d)> d8;
    for (const int64_t step = hn::Lanes(d); i + step <= count; i += step) {
      const auto flags = hn::PromoteTo(d32, hn::LoadU(d8, mask + i));
      hn::Mask<decltype(d)> is_kept;
      if constexpr (sizeof(To) == sizeof(int32_t)) {
        is_kept = hn::Ne(flags, hn::Zero(d));
      } else {
        is_kept = hn::Ne(hn::PromoteTo(d, flags), hn::Zero(d));
      }
      kept_count += StoreKeptLanes(d, hn::LoadU(d, from + i), is_kept, to + kept_count);
    }
  }
#endif
#pragma GCC unroll 4
  for (; i < count; ++i) {
    to[kept_count] = static_cast<To>(from[i]);
    kept_count += mask[i];
  }
  return kept_count;
}

int64_t CompressByMask(Column values, const uint8_t* mask, int64_t count, MutableColumn out) {
  return values.Visit([=](const auto* from) HWY_ATTR {
    return out.Visit([=](auto* to) HWY_ATTR { return CompressTyped(from, mask, count, to); });
  });
}

void ClearEqualIds(Column ids, int64_t count, int64_t removed_id, uint8_t* HWY_RESTRICT mask) {
  ids.Visit([=](const auto* HWY_RESTRICT in) HWY_ATTR {
    for (int64_t i = 0; i < count; ++i) mask[i] &= in[i] != removed_id;
  });
}

void ClearOutOfBoundsIds(Column ids, int64_t count, BoundsRule bounds, uint8_t* HWY_RESTRICT mask) {
  ids.Visit([=](const auto* HWY_RESTRICT in) HWY_ATTR {
    for (int64_t i = 0; i < count; ++i) mask[i] &= bounds.Contains(in[i]);
  });
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(CountMask);
HWY_EXPORT(ListKeptIndices);
HWY_EXPORT(CountMaskByRow);
HWY_EXPORT(CompressByMask);
HWY_EXPORT(ClearEqualIds);
HWY_EXPORT(ClearOutOfBoundsIds);

int64_t CountMask(const uint8_t* mask, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(CountMask)(mask, count);
}

int64_t ListKeptIndices(const uint8_t* mask, int64_t count, int64_t* indices) {
  return HWY_DYNAMIC_DISPATCH(ListKeptIndices)(mask, count, indices);
}

void CountMaskByRow(const uint8_t* mask, const int32_t* lengths, int64_t row_count,
                    int32_t* kept_lengths) {
  HWY_DYNAMIC_DISPATCH(CountMaskByRow)(mask, lengths, row_count, kept_lengths);
}

void ClearEqualIds(Column ids, int64_t count, int64_t removed_id, uint8_t* mask) {
  HWY_DYNAMIC_DISPATCH(ClearEqualIds)(ids, count, removed_id, mask);
}

void ClearOutOfBoundsIds(Column ids, int64_t count, const BoundsRule& bounds, uint8_t* mask) {
  HWY_DYNAMIC_DISPATCH(ClearOutOfBoundsIds)(ids, count, bounds, mask);
}

int64_t CompressByMask(Column values, const uint8_t* mask, int64_t count, MutableColumn out) {
  return HWY_DYNAMIC_DISPATCH(CompressByMask)(values, mask, count, out);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
