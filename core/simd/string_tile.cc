// The compiler vectorizes these loops.
#include "core/simd/string_tile.h"

#include <algorithm>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/string_tile.cc"
#include "hwy/foreach_target.h"

#include "core/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {
namespace {

// The indices of a view's 32-bit fields. An inline string replaces the last two.
enum ViewField { kSize = 0, kBufferIndex = 2, kOffset = 3, kFieldCount = 4 };

template <class T>
HWY_INLINE T LoadField(const char* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

// Keeps the compiler from reading the original again instead of `copy`.
HWY_INLINE void CommitCopy(const void* copy) { asm volatile("" : : "r"(copy) : "memory"); }

// Makes `tile` packed and returns true, if its offsets ascend within `bytes`.
bool TryPackTile(int64_t count, std::span<const char> bytes, StringTile& tile) {
  CommitCopy(&tile);
  uint32_t min_size = UINT32_MAX;
  uint32_t max_size = 0;
  for (int64_t i = 0; i < count; ++i) {
    min_size = std::min(min_size, tile.offsets[i + 1] - tile.offsets[i]);
    max_size = std::max(max_size, tile.offsets[i + 1] - tile.offsets[i]);
  }
  // Offsets that descend have sizes whose sum overflows 32 bits.
  if (tile.offsets[0] + uint64_t{max_size} * count > UINT32_MAX ||
      tile.offsets[count] > bytes.size() || bytes.empty()) {
    return false;
  }
  tile.packed_bytes = bytes.data();
  tile.min_size = min_size;
  tile.max_size = max_size;
  return true;
}

bool LocateByWideOffsets(const char* HWY_RESTRICT offsets, int64_t count,
                         std::span<const char> bytes, StringTile& HWY_RESTRICT tile) {
  auto first = LoadField<uint64_t>(offsets, 0);
  CommitCopy(&first);
  if (first > bytes.size()) return false;
  uint64_t all_bits = 0;
  for (int64_t i = 0; i <= count; ++i) {
    const uint64_t offset = LoadField<uint64_t>(offsets, i) - first;
    tile.offsets[i] = static_cast<uint32_t>(offset);
    all_bits |= offset;
  }
  return all_bits <= UINT32_MAX && TryPackTile(count, bytes.subspan(first), tile);
}

// Succeeds if no string is inline, and each follows the previous one, as a builder leaves them.
bool LocatePackedViews(const char* HWY_RESTRICT views, int64_t count,
                       std::span<const Array<char>> buffers, StringTile& HWY_RESTRICT tile) {
  const auto load = [views](int64_t view, ViewField field)
                        HWY_ATTR { return LoadField<uint32_t>(views, view * kFieldCount + field); };
  // The first two views rule out most other tiles.
  if (count < 2 || load(0, kSize) <= StringTile::kMaxInlineViewBytes ||
      load(0, kOffset) + load(0, kSize) != load(1, kOffset)) {
    return false;
  }
  uint32_t buffer = load(0, kBufferIndex);
  CommitCopy(&buffer);
  alignas(64) uint32_t ends[kTileSize];
  uint32_t buffer_differences = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t offset = load(i, kOffset);
    tile.offsets[i] = offset;
    ends[i] = offset + load(i, kSize);
    buffer_differences |= load(i, kBufferIndex) ^ buffer;
  }
  tile.offsets[count] = ends[count - 1];
  if (buffer_differences != 0 || buffer >= buffers.size() ||
      !std::equal(ends, ends + count, tile.offsets + 1) ||
      !TryPackTile(count, buffers[buffer].span(), tile)) {
    return false;
  }
  if (tile.min_size > StringTile::kMaxInlineViewBytes) return true;
  tile.packed_bytes = nullptr;
  return false;
}

template <class Offset>
bool HasEqualTypedOffsets(const char* offsets, int64_t count) {
  Offset min_size = 1;
  for (int64_t i = 0; i < count; ++i) {
    min_size =
        std::min(min_size, LoadField<Offset>(offsets, i + 1) - LoadField<Offset>(offsets, i));
  }
  return min_size == 0;
}

}  // namespace

void SummarizeSizes(int64_t count, StringTile& tile) {
  int64_t min_size = INT64_MAX;
  int64_t max_size = 0;
  for (int64_t i = 0; i < count; ++i) {
    min_size = std::min(min_size, static_cast<int64_t>(tile.sizes[i]));
    max_size = std::max(max_size, static_cast<int64_t>(tile.sizes[i]));
  }
  tile.min_size = min_size;
  tile.max_size = max_size;
}

bool LocateByOffsets(const char* offsets, int32_t width, int64_t count, std::span<const char> bytes,
                     StringTile& tile) {
  tile.descriptors = offsets;
  tile.descriptor_width = width;
  if (width == 8) return LocateByWideOffsets(offsets, count, bytes, tile);
  std::memcpy(tile.offsets, offsets, (count + 1) * sizeof(uint32_t));
  return TryPackTile(count, bytes, tile);
}

bool LocateByViews(const char* views, int64_t count, std::span<const Array<char>> buffers,
                   StringTile& HWY_RESTRICT tile) {
  tile.descriptors = views;
  tile.descriptor_width = kFieldCount * sizeof(uint32_t);
  if (LocatePackedViews(views, count, buffers, tile)) return true;

  // A view's first word has the size in its low half. Unless the string is inline, the second has
  // the buffer's index in its low half and the offset in its high half.
  uint64_t locations[kTileSize];
  for (int64_t i = 0; i < count; ++i) {
    tile.sizes[i] = LoadField<uint64_t>(views, 2 * i) & UINT32_MAX;
    locations[i] = LoadField<uint64_t>(views, 2 * i + 1);
  }
  CommitCopy(locations);
  CommitCopy(&tile);

  // The indices are all equal if their intersection equals their union.
  uint64_t intersection = UINT32_MAX;
  uint64_t buffer = 0;
  int64_t end = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t mask = tile.sizes[i] > StringTile::kMaxInlineViewBytes ? UINT64_MAX : 0;
    intersection &= locations[i] | ~mask;
    buffer |= locations[i] & mask & UINT32_MAX;
    end = std::max(end, static_cast<int64_t>(((locations[i] >> 32) + tile.sizes[i]) & mask));
  }
  if (end > 0 &&
      (intersection != buffer || buffer >= buffers.size() || end > std::ssize(buffers[buffer]))) {
    return false;
  }
  const char* bytes = end > 0 ? buffers[buffer].data() : nullptr;
  for (int64_t i = 0; i < count; ++i) {
    const bool is_inline = tile.sizes[i] <= StringTile::kMaxInlineViewBytes;
    const uint64_t offset = locations[i] >> 32;
    tile.starts[i] = (is_inline ? views : bytes) + (is_inline ? 16 * i + 4 : offset);
  }
  HWY_NAMESPACE::SummarizeSizes(count, tile);
  return true;
}

void UnpackStrings(int64_t count, StringTile& tile) {
  const char* bytes = std::exchange(tile.packed_bytes, nullptr);
  if (bytes == nullptr) return;
  for (int64_t i = 0; i < count; ++i) {
    tile.starts[i] = bytes + tile.offsets[i];
    tile.sizes[i] = tile.offsets[i + 1] - tile.offsets[i];
  }
}

bool HasEqualOffsets(const char* offsets, int32_t width, int64_t count) {
  return width == 4 ? HasEqualTypedOffsets<uint32_t>(offsets, count)
                    : HasEqualTypedOffsets<uint64_t>(offsets, count);
}

bool HasEmptyView(const char* views, int64_t count) {
  uint32_t min_size = UINT32_MAX;
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  // The minimum of every field costs less than separating the sizes from the other fields.
  const D32 d;
  constexpr int64_t kViewsPerVector = kLanes / kFieldCount;
  auto minimums = hn::Set(d, UINT32_MAX);
  for (; i + kViewsPerVector <= count; i += kViewsPerVector) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(views) + i * 16;
    minimums = hn::Min(minimums, hn::BitCast(d, hn::LoadU(hn::ScalableTag<uint8_t>(), bytes)));
  }
  uint32_t fields[kLanes];
  hn::StoreU(minimums, d, fields);
  for (int64_t view = 0; view < kViewsPerVector; ++view) {
    min_size = std::min(min_size, fields[view * kFieldCount + kSize]);
  }
#endif
  for (; i < count; ++i) min_size = std::min(min_size, LoadField<uint32_t>(views, i * kFieldCount));
  return min_size == 0;
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(LocateByOffsets);
HWY_EXPORT(LocateByViews);
HWY_EXPORT(UnpackStrings);
HWY_EXPORT(SummarizeSizes);
HWY_EXPORT(HasEqualOffsets);
HWY_EXPORT(HasEmptyView);

bool LocateByOffsets(const char* offsets, int32_t width, int64_t count, std::span<const char> bytes,
                     StringTile& tile) {
  return HWY_DYNAMIC_DISPATCH(LocateByOffsets)(offsets, width, count, bytes, tile);
}

bool LocateByViews(const char* views, int64_t count, std::span<const Array<char>> buffers,
                   StringTile& tile) {
  return HWY_DYNAMIC_DISPATCH(LocateByViews)(views, count, buffers, tile);
}

void SummarizeSizes(int64_t count, StringTile& tile) {
  HWY_DYNAMIC_DISPATCH(SummarizeSizes)(count, tile);
}

void UnpackStrings(int64_t count, StringTile& tile) {
  HWY_DYNAMIC_DISPATCH(UnpackStrings)(count, tile);
}

bool HasEqualOffsets(const char* offsets, int32_t width, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(HasEqualOffsets)(offsets, width, count);
}

bool HasEmptyView(const char* views, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(HasEmptyView)(views, count);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
