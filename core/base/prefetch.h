// Prefetching beyond the end of an array is harmless, but pointer arithmetic beyond it is undefined
// behaviour, so these functions compute addresses as integers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace sparseprep {

[[gnu::always_inline]] inline const void* OffsetAddress(const void* address, size_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + bytes);
}

// Prefetches `count` values at a fixed distance after `next`. The hardware prefetcher does not run
// far enough ahead for kernels that compute between their loads.
template <class T>
[[gnu::always_inline]] inline void PrefetchAhead(const T* next, int64_t count) {
  constexpr size_t kDistanceBytes = 2048;
  for (size_t offset = 0; offset < count * sizeof(T); offset += 64) {
    __builtin_prefetch(OffsetAddress(next, kDistanceBytes + offset));
  }
}

// Prefetches enough of the start of `array` to trigger the hardware prefetcher.
[[gnu::always_inline]] inline void PrefetchStart(const void* array, size_t bytes) {
  for (size_t offset = 0; offset < std::min<size_t>(bytes + 64, 1024); offset += 64) {
    __builtin_prefetch(OffsetAddress(array, offset));
  }
}

// Prefetches `address + kBytes` for an imminent write.
template <size_t kBytes>
[[gnu::always_inline]] inline void PrefetchForWrite(const void* address) {
  __builtin_prefetch(OffsetAddress(address, kBytes), /*rw=*/1);
}

// Prefetches `address + bytes` into L2, for a write that follows many other accesses.
[[gnu::always_inline]] inline void PrefetchForLaterWrite(const void* address, size_t bytes) {
  __builtin_prefetch(OffsetAddress(address, bytes), /*rw=*/1, /*locality=*/2);
}

}  // namespace sparseprep
