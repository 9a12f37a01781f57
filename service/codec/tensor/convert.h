#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "core/base/stores.h"

namespace sparseprep {

static_assert(std::endian::native == std::endian::little, "raw tensors are read in place");

template <class T>
T LoadUnaligned(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

// Returns nonzero if `value` does not fit in To. It uses no comparison, so loops that call it
// vectorize with the baseline instruction set.
template <class To, class From>
constexpr std::make_unsigned_t<From> ComputeOverflowBits(From value) {
  using Bits = std::make_unsigned_t<From>;
  constexpr bool kBothSigned = std::is_signed_v<From> && std::is_signed_v<To>;
  constexpr int kRetainedBits =
      std::min(std::numeric_limits<From>::digits, std::numeric_limits<To>::digits) + kBothSigned;
  if constexpr (kRetainedBits == std::numeric_limits<Bits>::digits) {
    return 0;
  } else {
    constexpr Bits kBias = kBothSigned ? Bits{1} << (kRetainedBits - 1) : 0;
    return static_cast<Bits>(static_cast<Bits>(value) + kBias) >> kRetainedBits;
  }
}

// Overflow is checked once per block of this many elements, which keeps the inner loop free of
// branches and still allows an early exit.
inline constexpr size_t kOverflowCheckBlockSize = 4096;

// SIMD kernels for the most common wire widths of ids and lengths. Each converts a prefix of the
// elements and returns its length. The caller converts the remainder.
struct ConvertKernels {
  template <class To>
  using Kernel = size_t (*)(const char* source, size_t count, To* destination,
                            StoreMode store_mode);

  Kernel<int32_t> narrow_ids;
  Kernel<int64_t> widen_ids;
  Kernel<uint8_t> narrow_lengths;
  Kernel<int32_t> widen_lengths;
  Kernel<uint8_t> copy;
};

const ConvertKernels& GetActiveConvertKernels();

// Returns the kernel that converts From to To, or null if there is none.
template <class From, class To>
ConvertKernels::Kernel<To> FindConvertKernel() {
  using Pair = std::pair<From, To>;
  const ConvertKernels& kernels = GetActiveConvertKernels();
  if constexpr (std::is_same_v<Pair, std::pair<int64_t, int32_t>>) return kernels.narrow_ids;
  if constexpr (std::is_same_v<Pair, std::pair<int32_t, int64_t>>) return kernels.widen_ids;
  if constexpr (std::is_same_v<Pair, std::pair<int32_t, uint8_t>>) return kernels.narrow_lengths;
  if constexpr (std::is_same_v<Pair, std::pair<uint8_t, int32_t>>) return kernels.widen_lengths;
  return nullptr;
}

// Converts `count` elements at `source`, which may be misaligned. Returns the index of the first
// one that does not fit in To, or `count`.
template <class From, class To>
size_t Convert(const char* __restrict source, size_t count, To* __restrict destination,
               StoreMode store_mode = StoreMode::kCached) {
  if constexpr (std::is_same_v<From, To>) {
    const size_t size = count * sizeof(To);
    auto* bytes = reinterpret_cast<uint8_t*>(destination);
    const size_t converted = store_mode == StoreMode::kCached
                                 ? 0
                                 : GetActiveConvertKernels().copy(source, size, bytes, store_mode);
    std::copy_n(source + converted, size - converted,
                reinterpret_cast<char*>(destination) + converted);
  } else {
    const auto kernel = FindConvertKernel<From, To>();
    const size_t converted = kernel != nullptr ? kernel(source, count, destination, store_mode) : 0;
    const auto load = [source](size_t i) { return LoadUnaligned<From>(source + i * sizeof(From)); };
    for (size_t first = converted; first < count; first += kOverflowCheckBlockSize) {
      const size_t last = std::min(first + kOverflowCheckBlockSize, count);
      std::make_unsigned_t<From> overflow_bits = 0;
      for (size_t i = first; i < last; ++i) {
        overflow_bits |= ComputeOverflowBits<To>(load(i));
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here.
        destination[i] = static_cast<To>(load(i));
      }
      if (overflow_bits == 0) continue;
      // The search is bounded, because another process may have modified the element since.
      while (first + 1 < last && std::in_range<To>(load(first))) ++first;
      return first;
    }
  }
  return count;
}

}  // namespace sparseprep
