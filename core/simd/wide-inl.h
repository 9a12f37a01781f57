// Vector division of ids that exceed 32 bits. x86 has no vector multiplication of 64-bit integers,
// so this uses doubles. Included once per target.
#if defined(SPARSEPREP_WIDE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEPREP_WIDE_INL_H_
#undef SPARSEPREP_WIDE_INL_H_
#else
#define SPARSEPREP_WIDE_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "core/simd/multiply-inl.h"
#include "core/simd/narrow-inl.h"

#if SPARSEPREP_HAS_256
HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

using DF = hn::ScalableTag<double>;
using VF = hn::Vec<DF>;

// (id + 1/2) / divisor is at least 1 / (2 * divisor) from any integer. For ids below this limit,
// the two rounding errors total little more than half of that distance, so the floor of the
// computed value is the exact quotient.
inline constexpr uint64_t kExactDivisionLimit = uint64_t{1} << 50;

// In [2^52, 2^53) a double's mantissa is an integer offset from 2^52, so integers convert to and
// from doubles with one bitwise operation and one addition.
inline constexpr double kMantissaBias = 0x1p52;

// Loads a vector of ids, sign-extended to 64 bits.
HWY_INLINE V64 LoadWide(const int64_t* ids) {
  return hn::LoadU(D64(), reinterpret_cast<const uint64_t*>(ids));
}

HWY_INLINE V64 LoadWide(const int32_t* ids) {
  const hn::RebindToSigned<D64> d;
  return hn::BitCast(D64(), hn::PromoteTo(d, hn::LoadU(hn::Rebind<int32_t, D64>(), ids)));
}

class DoubleDivider {
 public:
  explicit DoubleDivider(uint64_t divisor)
      : divisor_(static_cast<double>(divisor)), reciprocal_(1 / divisor_) {}

  HWY_INLINE VF Quotient(VF n) const {
    return hn::Floor(hn::Mul(hn::Add(n, hn::Set(DF(), 0.5)), hn::Set(DF(), reciprocal_)));
  }

  HWY_INLINE VF Remainder(VF n) const {
    return hn::NegMulAdd(Quotient(n), hn::Set(DF(), divisor_), n);
  }

 private:
  double divisor_;
  double reciprocal_;
};

// Writes `map(vector)` to `out` for all ids. Returns false, leaving `out` invalid, unless there are
// at least 2 * kLanes ids and all ids are below both `limit` and kExactDivisionLimit.
template <class Id, class Out, class Map>
HWY_INLINE bool MapWide(const Id* ids, int64_t count, uint64_t limit, Out* out, const Map map) {
  limit = std::min(limit, kExactDivisionLimit);
  if (count < 2 * kLanes || static_cast<uint64_t>(ids[0]) >= limit) return false;
  constexpr int64_t kHalf = kLanes / 2;
  const hn::RebindToSigned<DF> d;
  const VF bias = hn::Set(DF(), kMantissaBias);
  auto signs = hn::Zero(d);
  const auto map_vector = [&](int64_t i) HWY_ATTR {
    const auto id = hn::BitCast(d, LoadWide(ids + i));
    signs = hn::Or(signs, hn::Or(id, hn::Sub(hn::Set(d, limit - 1), id)));
    const VF result = map(hn::Sub(hn::Or(hn::BitCast(DF(), id), bias), bias));
    return hn::BitCast(d, hn::Xor(hn::Add(result, bias), bias));
  };
  ForEachVector(count, 2 * kLanes, [&](int64_t i) HWY_ATTR {
    PrefetchAhead(ids + i, 2 * kLanes);
    if constexpr (sizeof(Out) == 8) {
      for (int64_t index = i; index < i + 2 * kLanes; index += kHalf) {
        hn::StoreU(map_vector(index), d, out + index);
      }
    } else {
      const auto map_to_32_bits = [&](int64_t index) HWY_ATTR {
        return hn::ConcatEven(D32(), hn::BitCast(D32(), map_vector(index + kHalf)),
                              hn::BitCast(D32(), map_vector(index)));
      };
      StoreAs(map_to_32_bits(i), map_to_32_bits(i + kLanes), out + i);
    }
  });
  return hn::AllFalse(d, hn::Lt(signs, hn::Zero(d)));
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SPARSEPREP_HAS_256

#endif  // SPARSEPREP_WIDE_INL_H_
