#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "core/base/divider.h"
#include "core/base/host_device.h"

namespace sparseprep {

// The XOR of the two halves of the 128-bit product.
[[gnu::always_inline]] SP_HOST_DEVICE inline uint64_t MultiplyAndFold(uint64_t a, uint64_t b) {
  const Uint128 product = Uint128{a} * b;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

// For each byte, the indices of its set bits. Kernels compress vectors with this table, because
// Highway 1.0's Compress is ten times slower on AVX2.
template <class Index>
alignas(64) inline constexpr auto kSetBitIndices = [] {
  std::array<std::array<Index, 8>, 256> table{};
  for (unsigned byte = 0; byte < table.size(); ++byte) {
    for (unsigned bits = byte, i = 0; bits != 0; bits &= bits - 1) {
      table[byte][i++] = static_cast<Index>(std::countr_zero(bits));
    }
  }
  return table;
}();

}  // namespace sparseprep
