// Kernels over lengths and inverse indices.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

#include "core/base/column.h"
#include "core/ir/row_chunk.h"

namespace sparseprep {

// The lengths of a result: one byte each if they are narrow, otherwise four.
using LengthColumn = DynamicWidthPointer<const uint8_t, const int32_t>;
using MutableLengthColumn = DynamicWidthPointer<uint8_t, int32_t>;
inline constexpr int32_t kMaxNarrowLength = UINT8_MAX;

struct LengthSummary {
  int64_t sum = 0;
  int32_t min = std::numeric_limits<int32_t>::max();
  int32_t max = 0;

  int32_t GetUniformLength() const { return min >= max ? max : RowChunk::kRagged; }
};

// The compiler auto-vectorizes this loop for whichever target inlines it.
[[gnu::always_inline]] inline LengthSummary SummarizeLengthsInline(const int32_t* lengths,
                                                                   int64_t row_count) {
  LengthSummary summary;
  for (int64_t row = 0; row < row_count; ++row) {
    summary.sum += static_cast<uint32_t>(lengths[row]);
    summary.min = std::min(summary.min, lengths[row]);
    summary.max = std::max(summary.max, lengths[row]);
  }
  return summary;
}

LengthSummary SummarizeLengthsVectorized(const int32_t* lengths, int64_t row_count);

// The returned sum is valid only if no length is negative.
inline LengthSummary SummarizeLengths(const int32_t* lengths, int64_t row_count) {
  return row_count < 4 ? SummarizeLengthsInline(lengths, row_count)
                       : SummarizeLengthsVectorized(lengths, row_count);
}

int64_t SumLengths(LengthColumn lengths, int64_t row_count);

// Writes the exclusive prefix sum of `lengths`, plus `first`, to `starts`.
void WriteRowStarts(LengthColumn lengths, int64_t row_count, int32_t first, int32_t* starts);

// Truncates each physical row of `chunk` to `limit` ids, and writes the new `lengths` and `starts`.
// The chunk must have row offsets, and `starts` may alias them.
void TruncateRowLengths(const RowChunk& chunk, int32_t limit, bool keep_last, int32_t* lengths,
                        int32_t* starts);

// Returns the number of ids in `row_count` logical rows of `chunk`, starting at `first_row`.
int64_t CountIds(const RowChunk& chunk, int32_t first_row, int32_t row_count);

// Copies the lengths of the `row_count` logical rows that start at `from`. They may span chunks.
void CopyLengths(RowCursor from, int64_t row_count, MutableLengthColumn lengths);

// Writes each sample's index among the concatenated physical rows of `chunks`. Returns false if an
// inverse index is out of range for its chunk.
bool JoinInverseIndices(std::span<const RowChunk> chunks, int32_t* indices);

// Generates each id's position within its row, a tile at a time.
class PositionReader {
 public:
  // ReadNext may write this many positions beyond `count`.
  static constexpr int64_t kPadding = 16;

  explicit PositionReader(const int32_t* lengths) : length_(lengths) {}

  void ReadNext(int64_t count, int32_t* positions);

 private:
  const int32_t* length_;
  // The number of positions already generated for the current row.
  int32_t offset_in_row_ = 0;
};

}  // namespace sparseprep
