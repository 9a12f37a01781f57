// Formats values for the messages of failed tests.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <sstream>
#include <string>
#include <type_traits>

namespace sparseprep::test {

template <class... Parts>
std::string Concatenate(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class T>
decltype(auto) ToComparable(const T& item) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(item);
  } else {
    return item;
  }
}

template <class List>
std::string FormatExcerpt(const List& list, size_t first = 0) {
  const size_t last = std::min(list.size(), first + 24);
  std::string text = first > 0 ? "[..., " : "[";
  for (size_t index = first; index < last; ++index) {
    text += Concatenate(index > first ? ", " : "", ToComparable(list[index]));
  }
  return text + (last < list.size() ? Concatenate(", ... of ", list.size(), "]") : "]");
}

}  // namespace sparseprep::test
