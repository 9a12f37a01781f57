// Vector operations that several kernels share and Highway 1.0 lacks. The include guard toggles
// because Highway includes this file once per target.
#if defined(SPARSEPREP_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEPREP_SIMD_INL_H_
#undef SPARSEPREP_SIMD_INL_H_
#else
#define SPARSEPREP_SIMD_INL_H_
#endif

#include <cstdint>

#include "core/base/prefetch.h"
#include "hwy/highway.h"

// Whether this target has 256-bit vectors, which the kernels for up to 8 shards require.
#undef SPARSEPREP_HAS_256
#define SPARSEPREP_HAS_256 (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using D32 = hn::ScalableTag<uint32_t>;
using V32 = hn::Vec<D32>;
inline constexpr int64_t kLanes = hn::MaxLanes(D32());

// Loads a vector of ids as their low 32 bits.
template <class D>
HWY_INLINE hn::Vec<D> LoadLow(D d, const int32_t* ids) {
  return hn::LoadU(d, reinterpret_cast<const uint32_t*>(ids));
}

template <class D>
HWY_INLINE hn::Vec<D> LoadLow(D d, const int64_t* ids) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(d, static_cast<uint32_t>(*ids));
#else
  const hn::Repartition<int64_t, D> d64;
  return hn::ConcatEven(d, hn::BitCast(d, hn::LoadU(d64, ids + hn::Lanes(d64))),
                        hn::BitCast(d, hn::LoadU(d64, ids)));
#endif
}

// Returns a vector that contains the bitwise OR of the ids' high 32 bits. Given the OR of any
// number of these vectors, HasNonzeroHighHalf reports whether LoadLow would truncate an id.
HWY_INLINE V32 LoadHighHalves(const int32_t* /*ids*/) { return hn::Zero(D32()); }

HWY_INLINE V32 LoadHighHalves(const int64_t* ids) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(D32(), static_cast<uint32_t>(*ids >> 32));
#else
  const hn::Repartition<int64_t, D32> d64;
  return hn::BitCast(D32(), hn::Or(hn::LoadU(d64, ids), hn::LoadU(d64, ids + kLanes / 2)));
#endif
}

HWY_INLINE bool HasNonzeroHighHalf(V32 halves) {
  const D32 d;
#if HWY_TARGET != HWY_SCALAR
  halves = hn::OddEven(halves, hn::Zero(d));
#endif
  return !hn::AllTrue(d, hn::Eq(halves, hn::Zero(d)));
}

// Calls `step(i)` for each i in [0, count), and prefetches `values` ahead of it.
template <class T, class Step>
HWY_INLINE void ForEachWithPrefetch(const T* values, int64_t count, const Step& step) {
  constexpr uint64_t kGroup = 8;
  const uint64_t groups = count / kGroup;
  for (uint64_t group = 0; group < groups; ++group) {
    PrefetchAhead(values + group * kGroup, kGroup);
#pragma GCC unroll 8
    for (uint64_t i = 0; i < kGroup; ++i) step(group * kGroup + i);
  }
  for (int64_t i = groups * kGroup; i < count; ++i) step(i);
}

// Calls `step(i)` for whole vectors that cover [0, count). The last vector may overlap the previous
// one. Requires count >= lanes.
template <class Step>
HWY_INLINE void ForEachVector(int64_t count, int64_t lanes, const Step& step) {
  for (int64_t i = 0; i < count - lanes; i += lanes) step(i);
  step(count - lanes);
}

#if SPARSEPREP_HAS_256

template <class D>
struct PrefixSumResult {
  // Lane i contains the sum of lanes 0 to i.
  hn::Vec<D> inclusive;
  // Every lane contains the sum of all lanes.
  hn::Vec<D> total;
};

// `v` must be a 256-bit vector of 32- or 64-bit lanes.
template <class D>
HWY_INLINE PrefixSumResult<D> ComputePrefixSum(D d, hn::Vec<D> v) {
  constexpr int kLanesInHalf = 16 / sizeof(hn::TFromD<D>);
  if constexpr (kLanesInHalf == 4) v = hn::Add(v, hn::ShiftLeftBytes<4>(d, v));
  v = hn::Add(v, hn::ShiftLeftBytes<8>(d, v));
  const auto this_half_total = hn::Broadcast<kLanesInHalf - 1>(v);
  const auto other_half_total = hn::ConcatLowerUpper(d, this_half_total, this_half_total);
  return {.inclusive = hn::Add(v, hn::ConcatUpperLower(d, other_half_total, hn::Zero(d))),
          .total = hn::Add(this_half_total, other_half_total)};
}

#endif  // SPARSEPREP_HAS_256

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SPARSEPREP_SIMD_INL_H_
