// Products of 64-bit lanes, built from 32-bit ones. Included once per target.
#if defined(SPARSEPREP_MULTIPLY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEPREP_MULTIPLY_INL_H_
#undef SPARSEPREP_MULTIPLY_INL_H_
#else
#define SPARSEPREP_MULTIPLY_INL_H_
#endif

#include <cstdint>

#include "core/simd/simd-inl.h"

#if SPARSEPREP_HAS_256
HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

using D64 = hn::Repartition<uint64_t, D32>;
using V64 = hn::Vec<D64>;

HWY_INLINE V64 MulLowHalves(V64 a, V64 b) {
  return hn::MulEven(hn::BitCast(D32(), a), hn::BitCast(D32(), b));
}

HWY_INLINE V64 SwapHalves(V64 v) {
  return hn::BitCast(D64(), hn::Shuffle2301(hn::BitCast(D32(), v)));
}

// Returns the low 64 bits of each product.
template <uint64_t kFactor>
HWY_INLINE V64 MultiplyByConstant(V64 v) {
#if HWY_TARGET <= HWY_AVX3
  return V64{_mm512_mullo_epi64(v.raw, hn::Set(D64(), kFactor).raw)};
#else
  const V64 low = hn::Set(D64(), kFactor);
  const V64 high = hn::Set(D64(), kFactor >> 32);
  const V64 cross = hn::Add(MulLowHalves(SwapHalves(v), low), MulLowHalves(v, high));
  return hn::Add(MulLowHalves(v, low), hn::ShiftLeft<32>(cross));
#endif
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SPARSEPREP_HAS_256

#endif  // SPARSEPREP_MULTIPLY_INL_H_
