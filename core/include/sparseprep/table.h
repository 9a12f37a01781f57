// Logged columns in Arrow's memory layouts: the input of a plan that starts with `extract`.
// sparseprep/arrow.h makes a Table from any Arrow library's data.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "sparseprep/array.h"
#include "sparseprep/keys.h"

namespace sparseprep {

// An array of Arrow's C data interface, with its schema and the size of each buffer. The fields and
// the buffers' contents may have any values; the engine validates what it reads.
struct ColumnChunk {
  // The interface's format string, such as "l" for int64 or "+l" for a list.
  std::string format;
  int64_t length = 0;
  int64_t offset = 0;
  // In the interface's order, at any alignment. An empty validity bitmap means that no element is
  // null. A view array has no final buffer of sizes.
  std::vector<Array<char>> buffers;
  std::vector<ColumnChunk> children;
  // If set, the elements are indices into this array, and `format` is the type of the indices.
  std::shared_ptr<const ColumnChunk> dictionary;
  // The field name of a struct's child.
  std::string name;
};

// The library that a table came from, which error messages give advice for.
enum class TableLibrary { kUnspecified, kPyarrow, kPandas, kPolars };

// The maximum depth of children and dictionaries in a column, counting the chunk itself.
inline constexpr int kMaxColumnDepth = 8;

struct Table {
  Keys names;
  // For each name, chunks of one type whose lengths add up to `row_count`.
  std::vector<std::vector<ColumnChunk>> columns;
  int64_t row_count = 0;
  TableLibrary library = TableLibrary::kUnspecified;
};

}  // namespace sparseprep
