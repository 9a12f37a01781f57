// Kernels that read ids and weights out of the request.
#pragma once

#include <cstdint>
#include <span>

#include "core/base/column.h"
#include "core/base/stores.h"
#include "core/ir/row_chunk.h"

namespace sparseprep {

// Returns whether every value is in [0, limit).
bool AreAllBelow(Column values, int64_t count, int64_t limit);

// Copies `count` values between columns of any widths. Narrowing keeps the low bits.
void Convert(Column from, int64_t count, MutableColumn to);

// The range [next, end) of an output that has not been written yet.
struct OutputRange {
  int32_t next;
  int32_t end;
};

// Splits the `size` values of `from` into consecutive segments of `counts[i]` values, appends
// segment i to `ranges[i]` of `to`, and advances that range.
void ScatterSegments(Column from, int64_t size, const int32_t* counts,
                     std::span<OutputRange> ranges, MutableColumn to);

// Reads the ids or the weights of a key's logical rows sequentially. The caller must not read
// beyond the last row.
class RowReader {
 public:
  RowReader(RowCursor from, Column Source::* column) : cursor_(from), column_(column) {}

  void CopyNext(int64_t count, MutableColumn to, StoreMode store_mode = StoreMode::kCached);

  // Returns the next `count` values: a pointer into the request if they are contiguous there,
  // otherwise a copy in `buffer`.
  Column ReadNext(int64_t count, MutableColumn buffer);

 private:
  RowCursor cursor_;
  // The number of values already read from the cursor's row.
  int32_t offset_in_row_ = 0;
  Column Source::* column_;
};

}  // namespace sparseprep
