#pragma once

#include <cstdint>
#include <span>

#include "core/base/column.h"

namespace sparseprep {

// Sets to[i] = from[indices[i]]. The columns may have different widths, and `to` may be `indices`.
inline void Gather(Column from, std::span<const int32_t> indices, MutableColumn to) {
  from.Visit([&](const auto* input) {
    to.Visit([&]<class T>(T* output) {
#pragma GCC unroll 4
      for (const int32_t index : indices) *output++ = static_cast<T>(input[index]);
    });
  });
}

}  // namespace sparseprep
