// Lane compression with AVX-512. Highway 1.0's Compress copies a lookup table to the stack on each
// call, and is slower than scalar code. The include guard toggles because Highway includes this
// file once per target.
#if defined(SPARSEPREP_COMPRESS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEPREP_COMPRESS_INL_H_
#undef SPARSEPREP_COMPRESS_INL_H_
#else
#define SPARSEPREP_COMPRESS_INL_H_
#endif

#include <cstdint>

#include "core/simd/simd-inl.h"

#undef SPARSEPREP_HAS_COMPRESS
#define SPARSEPREP_HAS_COMPRESS (HWY_ARCH_X86 && HWY_MAX_BYTES == 64)

#if SPARSEPREP_HAS_COMPRESS
HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

// Stores the lanes that `is_kept` selects consecutively, and returns their count. It writes a whole
// vector at `to`.
template <class D>
HWY_INLINE int64_t StoreKeptLanes(D d, hn::Vec<D> values, hn::Mask<D> is_kept, hn::TFromD<D>* to) {
  if constexpr (sizeof(*to) == sizeof(int64_t)) {
    values.raw = _mm512_maskz_compress_epi64(is_kept.raw, values.raw);
  } else {
    values.raw = _mm512_maskz_compress_epi32(is_kept.raw, values.raw);
  }
  hn::StoreU(values, d, to);
  return static_cast<int64_t>(hn::CountTrue(d, is_kept));
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SPARSEPREP_HAS_COMPRESS

#endif  // SPARSEPREP_COMPRESS_INL_H_
