#include "service/codec/table/trim_views.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "service/codec/table/index_set.h"
#include "service/codec/tensor/convert.h"
#include "service/codec/wire/rope.h"

namespace sparseprep {
namespace {

struct View {
  static constexpr int32_t kMaxInlineBytes = 12;
  static constexpr int32_t kInvalidBufferIndex = -1;

  int32_t size;
  // The other fields contain the string itself if it has at most kMaxInlineBytes.
  uint32_t prefix;
  int32_t buffer_index;
  int32_t offset;

  int64_t end() const { return int64_t{offset} + size; }

  bool IsInside(std::span<const Array<char>> buffers) const {
    return static_cast<size_t>(buffer_index) < buffers.size() && offset >= 0 &&
           end() <= std::ssize(buffers[buffer_index]);
  }
};
static_assert(sizeof(View) == kViewBytes);

// The range of a data buffer from its first referenced byte to its last.
struct Extent {
  int64_t first = INT64_MAX;
  int64_t end = 0;
  int32_t new_buffer_index = View::kInvalidBufferIndex;

  int64_t size() const { return std::max<int64_t>(end - first, 0); }
};

// Copies `views`, and calls `relocate` on each one that refers to bytes of `data_buffers`.
template <class Function>
Array<char> RewriteViews(const Array<char>& validity, const Array<char>& views,
                         std::span<const Array<char>> data_buffers, Allocator& allocator,
                         Function relocate) {
  Buffer<View> rewritten(allocator, views.size() / kViewBytes);
  for (int64_t index = 0; index < std::ssize(rewritten); ++index) {
    View view = IsValidElement(validity, index)
                    ? LoadUnaligned<View>(views.data() + index * kViewBytes)
                    : View{};
    if (view.size > View::kMaxInlineBytes) {
      if (view.IsInside(data_buffers)) {
        relocate(view);
      } else {
        view.buffer_index = View::kInvalidBufferIndex;
      }
    }
    rewritten[index] = view;
  }
  return AsBytes(std::move(rewritten).Finish());
}

// Returns the buffers of an array that has a view of each extent.
std::vector<Array<char>> SliceDataBuffers(const Array<char>& validity, const Array<char>& views,
                                          std::span<const Array<char>> data_buffers,
                                          std::span<Extent> extents, Allocator& allocator) {
  std::vector<Array<char>> buffers = {validity, {}};
  int32_t data_buffer_count = 0;
  for (size_t index = 0; index < extents.size(); ++index) {
    Extent& extent = extents[index];
    if (extent.size() == 0) continue;
    extent.new_buffer_index = data_buffer_count++;
    buffers.push_back(data_buffers[index].Slice(extent.first, extent.size()));
  }
  buffers[1] = RewriteViews(validity, views, data_buffers, allocator, [&](View& view) {
    const Extent& extent = extents[view.buffer_index];
    view.buffer_index = extent.new_buffer_index;
    view.offset = static_cast<int32_t>(view.offset - extent.first);
  });
  return buffers;
}

// Returns the buffers of an array that has a copy of each string, `string_bytes` in total.
std::vector<Array<char>> CompactStrings(const Array<char>& validity, const Array<char>& views,
                                        std::span<const Array<char>> data_buffers,
                                        int32_t string_bytes, Allocator& allocator) {
  Buffer<char> strings(allocator, string_bytes);
  int32_t size = 0;
  Array<char> rewritten = RewriteViews(validity, views, data_buffers, allocator, [&](View& view) {
    // This is true only if another thread has changed `views` since they were measured.
    if (view.size > string_bytes - size) {
      view.buffer_index = View::kInvalidBufferIndex;
      return;
    }
    std::memcpy(strings.data() + size, data_buffers[view.buffer_index].data() + view.offset,
                view.size);
    view.buffer_index = 0;
    view.offset = std::exchange(size, size + view.size);
  });
  return {validity, std::move(rewritten), std::move(strings).Finish().Slice(0, size)};
}

}  // namespace

std::vector<Array<char>> TrimViews(const Array<char>& validity, const Array<char>& views,
                                   std::span<const Array<char>> data_buffers,
                                   Allocator& allocator) {
  const int64_t view_bytes = std::ssize(views);
  // Even an empty buffer takes bytes on the wire, and counts toward the server's limit.
  constexpr int64_t kBufferOverheadBytes = 32;
  int64_t total_bytes = view_bytes;
  for (const Array<char>& buffer : data_buffers) {
    total_bytes += std::ssize(buffer) + kBufferOverheadBytes;
  }
  const auto keep_buffers = [&] {
    std::vector<Array<char>> buffers = {validity, views};
    buffers.insert(buffers.end(), data_buffers.begin(), data_buffers.end());
    return buffers;
  };
  // Scanning the views costs about as much as sending their size again.
  if (total_bytes <= 2 * view_bytes || !IsSavingLarge(total_bytes, view_bytes))
    return keep_buffers();

  std::vector<Extent> extents(data_buffers.size());
  int64_t string_bytes = 0;
  for (int64_t index = 0; index < view_bytes / kViewBytes; ++index) {
    const auto view = LoadUnaligned<View>(views.data() + index * kViewBytes);
    if (view.size <= View::kMaxInlineBytes || !IsValidElement(validity, index) ||
        !view.IsInside(data_buffers)) {
      continue;
    }
    Extent& extent = extents[view.buffer_index];
    extent.first = std::min<int64_t>(extent.first, view.offset);
    extent.end = std::max(extent.end, view.end());
    string_bytes += view.size;
  }
  if (string_bytes == 0) return {validity, views};

  int64_t sliced_bytes = view_bytes;
  for (const Extent& extent : extents) {
    if (extent.size() > 0) sliced_bytes += extent.size() + kBufferOverheadBytes;
  }
  if (string_bytes <= INT32_MAX && IsSavingLarge(sliced_bytes, view_bytes + string_bytes)) {
    return CompactStrings(validity, views, data_buffers, static_cast<int32_t>(string_bytes),
                          allocator);
  }
  if (!IsSavingLarge(total_bytes, sliced_bytes)) return keep_buffers();
  return SliceDataBuffers(validity, views, data_buffers, extents, allocator);
}

}  // namespace sparseprep
