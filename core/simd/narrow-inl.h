// Arithmetic on ids that fit in 32 bits, a vector at a time. Included once per target.
#if defined(SPARSEPREP_NARROW_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEPREP_NARROW_INL_H_
#undef SPARSEPREP_NARROW_INL_H_
#else
#define SPARSEPREP_NARROW_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "core/base/divider.h"
#include "core/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

template <class D>
class VectorDivider {
 public:
  using V = hn::Vec<D>;

  explicit VectorDivider(const Divider<uint32_t>& divider) : divider_(divider) {}

  HWY_INLINE V Quotient(V n) const {
    const D d;
#if HWY_TARGET == HWY_SCALAR
    return hn::Set(d, divider_.Quotient(hn::GetLane(n)));
#else
    const hn::Repartition<uint64_t, D> d64;
    const auto multiply_add = [&](V even_lanes) HWY_ATTR {
      const auto product = hn::MulEven(even_lanes, hn::Set(d, divider_.multiplier));
      return hn::BitCast(d, hn::Add(product, hn::Set(d64, divider_.addend)));
    };
    const V high_product =
        hn::OddEven(multiply_add(hn::Shuffle2301(n)), hn::Shuffle2301(multiply_add(n)));
    return hn::ShiftRightSame(high_product, divider_.shift);
#endif
  }

  HWY_INLINE V Remainder(V n, V quotient) const {
    return hn::Sub(n, hn::Mul(quotient, hn::Set(D(), divider_.divisor)));
  }

  HWY_INLINE V Remainder(V n) const { return Remainder(n, Quotient(n)); }

 private:
  Divider<uint32_t> divider_;
};

// Stores two vectors consecutively, converting each lane to T. Every value must fit in T.
template <class T>
HWY_INLINE void StoreAs(V32 first, V32 second, T* to) {
  const hn::Rebind<T, D32> narrow;
  if constexpr (sizeof(T) == 4) {
    hn::StoreU(hn::BitCast(narrow, first), narrow, to);
    hn::StoreU(hn::BitCast(narrow, second), narrow, to + kLanes);
  } else {
#if SPARSEPREP_HAS_256
    if constexpr (sizeof(T) == 1) {
      // Packing both vectors at once halves the number of slow shuffles across 128-bit blocks.
      const hn::Repartition<uint16_t, D32> d16;
      const hn::Rebind<uint8_t, decltype(d16)> d8;
      const auto both = hn::ConcatEven(d16, hn::BitCast(d16, second), hn::BitCast(d16, first));
      return hn::StoreU(hn::TruncateTo(d8, both), d8, to);
    }
#endif
    hn::StoreU(hn::TruncateTo(narrow, first), narrow, to);
    hn::StoreU(hn::TruncateTo(narrow, second), narrow, to + kLanes);
  }
}

// Writes `map(vector)` to `out` for all ids. Returns false, leaving `out` invalid, unless there are
// at least two vectors of ids and all ids are below `limit`, which is at most 2^32.
template <class Id, class Out, class Map>
HWY_INLINE bool MapNarrow(const Id* ids, int64_t count, uint64_t limit, Out* out, const Map map) {
  // A negative 32-bit id is read as an unsigned value of at least 2^31, and must not be accepted.
  if (sizeof(Id) == 4) limit = std::min(limit, uint64_t{1} << 31);
  if (count < 2 * kLanes || static_cast<uint64_t>(ids[0]) >= limit) return false;
  const D32 d;
  V32 high_halves = hn::Zero(d);
  V32 max_low_half = hn::Zero(d);
  ForEachVector(count, 2 * kLanes, [&](int64_t i) HWY_ATTR {
    PrefetchAhead(ids + i, 2 * kLanes);
    const V32 first = LoadLow(d, ids + i);
    const V32 second = LoadLow(d, ids + i + kLanes);
    high_halves =
        hn::Or(high_halves, hn::Or(LoadHighHalves(ids + i), LoadHighHalves(ids + i + kLanes)));
    max_low_half = hn::Max(max_low_half, hn::Max(first, second));
    StoreAs(map(first), map(second), out + i);
  });
  return !HasNonzeroHighHalf(high_halves) && hn::GetLane(hn::MaxOfLanes(d, max_low_half)) < limit;
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SPARSEPREP_NARROW_INL_H_
