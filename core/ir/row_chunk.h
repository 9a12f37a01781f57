// The elements of a row map (core/rows/row_map.h). A GPU reads copies of them that point into
// device memory.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "core/base/column.h"
#include "core/base/host_device.h"

namespace sparseprep {

// The maximum element count of an input or output tensor, so that offsets fit in 32 bits.
inline constexpr int64_t kMaxElements = std::numeric_limits<int32_t>::max();

// The ids and weights of one batch.
struct Source {
  Column ids;
  Column weights;
  int64_t id_count = 0;
  // The index of the batch in the request, for error messages.
  int64_t batch = 0;
  // Whether the batch has inverse indices.
  bool indexed = false;
};

// The rows of one key in one batch. Its *physical* rows are those that are stored in `source`. Its
// *logical* rows are those that the result contains: the physical rows, or after `expand` one row
// per sample.
struct RowChunk {
  static constexpr int32_t kRagged = -1;

  const Source* source;
  // The id count of each physical row.
  const int32_t* lengths;
  // The offset of each physical row in `source`. Null until a stage needs it.
  const int32_t* starts;
  // The physical row of each sample. If null, sample i uses row i, or all samples use the only row.
  const int32_t* inverse;

  int64_t logical_id_count;
  int32_t physical_id_count;
  // The offset of the chunk's first id in `source`.
  int32_t first_id;
  int32_t physical_row_count;
  int32_t sample_count;
  // The length of every physical row, or kRagged if the lengths differ.
  int32_t uniform_length;
  // Whether the physical rows are stored consecutively, starting at `first_id`.
  bool packed;
  // Whether there is one logical row per sample, and these differ from the physical rows.
  bool expanded;

  SP_HOST_DEVICE int32_t logical_row_count() const {
    return expanded ? sample_count : physical_row_count;
  }
  SP_HOST_DEVICE bool has_row_per_sample() const {
    return inverse == nullptr && physical_row_count == sample_count;
  }
  SP_HOST_DEVICE bool is_contiguous() const { return packed && !expanded; }
  // Whether GetRowStart may be called.
  SP_HOST_DEVICE bool has_row_offsets() const {
    return starts != nullptr || uniform_length != kRagged;
  }

  SP_HOST_DEVICE int32_t GetPhysicalRow(int32_t logical_row) const {
    if (!expanded) return logical_row;
    return inverse != nullptr ? inverse[logical_row] : 0;
  }

  SP_HOST_DEVICE int32_t GetRowStart(int32_t physical_row) const {
    return starts != nullptr ? starts[physical_row] : first_id + physical_row * uniform_length;
  }

  SP_HOST_DEVICE int32_t GetRowLength(int32_t physical_row) const {
    return uniform_length != kRagged ? uniform_length : lengths[physical_row];
  }
};

// A position in the logical rows of one key.
struct RowCursor {
  const RowChunk* chunk = nullptr;
  // The end of the key's chunks.
  const RowChunk* end = nullptr;
  // The logical row index and id offset within `chunk`.
  int32_t row = 0;
  int64_t id = 0;

  static RowCursor MakeAtStart(std::span<const RowChunk> chunks) {
    return {.chunk = chunks.data(), .end = chunks.data() + chunks.size()};
  }
  void AdvanceToNextChunk() { *this = {.chunk = chunk + 1, .end = end}; }
};

// The size of a sequence of rows.
struct Extent {
  int64_t row_count = 0;
  int64_t id_count = 0;
};

}  // namespace sparseprep
