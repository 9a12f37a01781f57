#pragma once

#include <cstdint>

#include "core/simd/mask.h"

namespace sparseprep {

// `count` indices: `first + offsets[i]`, or consecutive ones from `first` if `offsets` is null.
struct Selection {
  int64_t first = 0;
  int64_t count = 0;
  const int64_t* offsets = nullptr;

  int64_t operator[](int64_t i) const { return first + (offsets != nullptr ? offsets[i] : i); }

  Selection Slice(int64_t start, int64_t size) const {
    if (offsets == nullptr) return {.first = first + start, .count = size};
    return {.first = first, .count = size, .offsets = offsets + start};
  }

  Selection Shift(int64_t distance) const {
    return {.first = first + distance, .count = count, .offsets = offsets};
  }

  // Calls `visit(i, index)` until it returns false. Returns how many calls returned true.
  template <class Visit>
  [[gnu::always_inline]] int64_t ForEach(Visit visit) const {
    // A local copy cannot alias the memory that `visit` writes.
    const Selection self = *this;
    int64_t i = 0;
    if (self.offsets == nullptr) {
      while (i < self.count && visit(i, self.first + i)) ++i;
    } else {
      while (i < self.count && visit(i, self.first + self.offsets[i])) ++i;
    }
    return i;
  }
};

// Selects each i below `size` whose `mask[i]` is 1, or all if `mask` is null. `buffer` must have
// capacity for `size` offsets.
inline Selection SelectByMask(const uint8_t* mask, int64_t size, int64_t* buffer) {
  if (mask == nullptr) return {.count = size};
  return {.count = ListKeptIndices(mask, size, buffer), .offsets = buffer};
}

}  // namespace sparseprep
