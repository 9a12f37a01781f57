#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/columns/array_view.h"
#include "core/columns/byte_budget.h"
#include "sparseprep/allocator.h"
#include "sparseprep/table.h"

namespace sparseprep {

// What each position adds to the budget of positions: the size of an id.
inline constexpr int64_t kBytesPerPosition = 8;

// A private copy of the row structure of one column. A row's *positions* are its scalar or the
// elements of its list, including the absent ones.
struct ColumnRows {
  // The rows of one chunk.
  struct Segment {
    // The scalars, or the elements of the lists.
    ArrayView elements;
    int64_t first_row = 0;
    int64_t row_count = 0;
    // If the rows' elements are consecutive, the index of the first. Otherwise `starts` has each
    // row's.
    int64_t first_element = 0;
    bool is_contiguous = true;
  };

  std::vector<Segment> segments;
  // The position count of each row. Scalar columns share it until TryClearRow changes it.
  Buffer<int32_t> lengths;
  // Empty if all segments are contiguous.
  Buffer<int64_t> starts;
  int64_t position_count = 0;
  // The rows that have no position because they are null.
  int64_t null_row_count = 0;
  bool is_scalar = true;
  // Whether the rows are maps, or lists of structs with the fields "key" and "value".
  bool is_map = false;

  // Returns the index of the segment that contains `row`.
  size_t FindSegment(int64_t row) const;

  // Removes the position of `row` and returns true, if the row is an absent scalar.
  bool TryClearRow(int64_t row, Allocator& allocator);
};

enum class MapField { kKey, kValue };

// Checks the chunks and reads their offsets. `ones` has a 1 for each row of the table. Each row
// counts as at least one position in `budget`. The caller prepends the name of the column to an
// error, which starts with a comma or a colon.
absl::StatusOr<ColumnRows> LoadColumnRows(std::span<const ColumnChunk> chunks,
                                          const Buffer<int32_t>& ones, MapField field,
                                          ByteBudget& budget, Allocator& allocator);

// Checks the position count of one column against kMaxElements.
absl::Status CheckPositionCount(int64_t position_count);

}  // namespace sparseprep
