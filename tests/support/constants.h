#pragma once

#include <cstdint>
#include <limits>

namespace sparseprep {

// These are int64_t, so that arithmetic on a 32-bit limit cannot overflow.
inline constexpr int64_t kInt32Min = std::numeric_limits<int32_t>::min();
inline constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();
inline constexpr int64_t kInt64Max = std::numeric_limits<int64_t>::max();
inline constexpr int64_t kMiB = 1 << 20;

}  // namespace sparseprep
