#pragma once

#include <cstdint>

#include "core/base/bits.h"
#include "core/cuda/jobs.h"
#include "core/cuda/kernels/primitives.h"

namespace sparseprep::cuda {

SP_DEVICE inline uint64_t HashWords(const HashSeed& seed, uint64_t word, uint32_t high,
                                    uint32_t low) {
  const uint64_t mixed = MultiplyAndFold(word ^ seed.mask, seed.first_factor);
  return MultiplyAndFold(mixed ^ (uint64_t{high} << 32 | low), seed.second_factor);
}

}  // namespace sparseprep::cuda
