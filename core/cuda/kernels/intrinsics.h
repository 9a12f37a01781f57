// The GPU instructions that the kernels use, with their host equivalents. On the host one lane runs
// at a time, so no instruction needs to be atomic.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define SP_DEVICE __device__
#define SP_UNROLL _Pragma("unroll")
#define SP_NO_UNROLL _Pragma("unroll 1")
#else
#include <algorithm>
#include <bit>
#define SP_DEVICE
#define SP_UNROLL
#define SP_NO_UNROLL
#endif

namespace sparseprep::cuda {

#ifdef __CUDACC__

SP_DEVICE inline int32_t Min(int32_t a, int32_t b) { return min(a, b); }
SP_DEVICE inline int32_t Max(int32_t a, int32_t b) { return max(a, b); }
SP_DEVICE inline int CountOnes(uint32_t bits) { return __popc(bits); }

SP_DEVICE inline void AtomicMin(int32_t* target, int32_t value) { atomicMin(target, value); }
SP_DEVICE inline void AtomicAdd(int32_t* target, int32_t value) { atomicAdd(target, value); }
// Returns the previous value.
SP_DEVICE inline int32_t AtomicCompareAndSwap(int32_t* target, int32_t expected, int32_t value) {
  return atomicCAS(target, expected, value);
}

// For memory that the running kernel does not write.
template <class T>
SP_DEVICE T LoadReadOnly(const T* address) {
  return __ldg(address);
}
SP_DEVICE inline void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#else

inline int32_t Min(int32_t a, int32_t b) { return std::min(a, b); }
inline int32_t Max(int32_t a, int32_t b) { return std::max(a, b); }
inline int CountOnes(uint32_t bits) { return std::popcount(bits); }

inline void AtomicMin(int32_t* target, int32_t value) { *target = std::min(*target, value); }
inline void AtomicAdd(int32_t* target, int32_t value) { *target += value; }
inline int32_t AtomicCompareAndSwap(int32_t* target, int32_t expected, int32_t value) {
  const int32_t previous = *target;
  if (previous == expected) *target = value;
  return previous;
}

template <class T>
T LoadReadOnly(const T* address) {
  return *address;
}
inline void PrefetchToL2(const void* address) { __builtin_prefetch(address); }

#endif

}  // namespace sparseprep::cuda
