#pragma once

#include <cstdint>
#include <random>

#include "core/cuda/jobs.h"

namespace sparseprep::cuda {

// Returns the process's random seed.
inline HashSeed GetHashSeed() {
  static const HashSeed seed = [] {
    std::random_device device;
    std::uniform_int_distribution<uint64_t> distribution;
    return HashSeed{.mask = distribution(device),
                    .first_factor = distribution(device) | 1,
                    .second_factor = distribution(device) | 1};
  }();
  return seed;
}

}  // namespace sparseprep::cuda
