#pragma once

#include <cstdint>

namespace sparseprep {

// The number of ids that the kernels process at a time, so that intermediate results stay in L1.
inline constexpr int64_t kTileSize = 1024;

}  // namespace sparseprep
