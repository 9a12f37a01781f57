// Stores test data in arrays with no spare capacity, so that a sanitizer detects any out-of-bounds
// read.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "sparseprep/array.h"

namespace sparseprep::test {

template <class T, class List>
Array<T> MakeExactSizeArray(const List& items) {
  return Array<T>(std::vector<T>(items.begin(), items.end()));
}

// Stores `ids` in 32 bits if `prefer_narrow` is true and they all fit, otherwise in 64 bits.
inline Integers StoreIds(const std::vector<int64_t>& ids, bool prefer_narrow) {
  const auto fits = [](int64_t id) { return std::in_range<int32_t>(id); };
  if (prefer_narrow && std::ranges::all_of(ids, fits)) return MakeExactSizeArray<int32_t>(ids);
  return MakeExactSizeArray<int64_t>(ids);
}

inline std::vector<int64_t> Widen(const Integers& integers) {
  return std::visit(
      [](const auto& array) { return std::vector<int64_t>(array.begin(), array.end()); }, integers);
}

}  // namespace sparseprep::test
