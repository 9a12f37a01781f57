// Builds tables in the plainest Arrow layouts.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "sparseprep/table.h"
#include "tests/support/arrays.h"

namespace sparseprep::test {

template <class T>
Array<char> MakeBuffer(const std::vector<T>& items) {
  const auto* bytes = reinterpret_cast<const char*>(items.data());
  return MakeExactSizeArray<char>(std::span(bytes, items.size() * sizeof(T)));
}

// `format` is the Arrow format string of T, such as "l" for int64_t.
template <class T>
ColumnChunk MakeNumberChunk(const std::string& format, const std::vector<T>& numbers) {
  return {.format = format,
          .length = std::ssize(numbers),
          .buffers = {Array<char>(), MakeBuffer(numbers)}};
}

inline ColumnChunk MakeStringChunk(const std::vector<std::string>& strings) {
  std::vector<int32_t> offsets = {0};
  std::vector<char> bytes;
  for (const std::string& string : strings) {
    bytes.append_range(string);
    offsets.push_back(bytes.size());
  }
  return {.format = "u",
          .length = std::ssize(strings),
          .buffers = {Array<char>(), MakeBuffer(offsets), MakeBuffer(bytes)}};
}

inline ColumnChunk MakeListChunk(const std::vector<int32_t>& offsets, ColumnChunk elements) {
  return {.format = "+l",
          .length = std::ssize(offsets) - 1,
          .buffers = {Array<char>(), MakeBuffer(offsets)},
          .children = {std::move(elements)}};
}

// Returns a table with one chunk in each column, and the first chunk's length as its row count.
inline Table MakeTable(const std::vector<std::pair<std::string, ColumnChunk>>& columns) {
  Table table{.row_count = columns.empty() ? 0 : columns[0].second.length};
  std::vector<std::string> names;
  for (const auto& [name, chunk] : columns) {
    names.push_back(name);
    table.columns.push_back({chunk});
  }
  table.names = Keys(std::move(names));
  return table;
}

}  // namespace sparseprep::test
