// Finds consecutive strings in Arrow's layouts. Another process may change the offsets or views, so
// these kernels copy them before they check them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/simd/tile.h"
#include "sparseprep/array.h"

namespace sparseprep {

// At most kTileSize strings, each known to be inside its buffer.
struct StringTile {
  static constexpr uint64_t kMaxInlineViewBytes = 12;

  // Requires an unpacked tile.
  std::string_view operator[](int64_t i) const { return {starts[i], sizes[i]}; }

  // If set, the tile is packed: each string starts where the previous one ends, at `packed_bytes +
  // offsets[i]`, and `starts` and `sizes` are undefined.
  const char* packed_bytes = nullptr;
  uint64_t min_size;
  uint64_t max_size;
  // The array's offset or view of the first string, and its size in bytes. Only for prefetching.
  const char* descriptors = nullptr;
  int64_t descriptor_width = 0;
  alignas(64) uint32_t offsets[kTileSize + 1];
  alignas(64) const char* starts[kTileSize];
  alignas(64) uint64_t sizes[kTileSize];
};

// Both functions fill `tile`, which may then be packed, with `count` strings, at least one. They
// return false if a string is outside its buffer.

// `offsets` has `count` + 1 integers of `width` bytes. May also return false for megabytes of text.
bool LocateByOffsets(const char* offsets, int32_t width, int64_t count, std::span<const char> bytes,
                     StringTile& tile);

// Also returns false if the views refer to several of `buffers`.
bool LocateByViews(const char* views, int64_t count, std::span<const Array<char>> buffers,
                   StringTile& tile);

// Sets the starts and sizes of the first `count` strings, if `tile` is packed.
void UnpackStrings(int64_t count, StringTile& tile);

// Sets the minimum and maximum of the first `count` sizes of an unpacked tile.
void SummarizeSizes(int64_t count, StringTile& tile);

// Both functions return whether one of `count` consecutive strings is empty.
bool HasEqualOffsets(const char* offsets, int32_t width, int64_t count);
bool HasEmptyView(const char* views, int64_t count);

}  // namespace sparseprep
