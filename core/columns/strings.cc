#include "core/columns/strings.h"

#include <span>

namespace sparseprep {
namespace {

// A string of at most this many bytes is not charged to the budget of text, since the budget of
// positions already bounds its cost.
constexpr uint64_t kMaxUnchargedBytes = 16;

// Returns whether a vector kernel has located all of `elements`.
bool TryLocateConsecutive(const ArrayView& view, Selection elements, StringTile& tile) {
  if (elements.offsets != nullptr || elements.count == 0 || view.tokens != nullptr) return false;
  const std::span<const Array<char>> buffers = view.chunk->buffers;
  if (view.type.kind == ArrowType::Kind::kBinaryView) {
    return LocateByViews(view.data + elements.first * kViewBytes, elements.count,
                         buffers.subspan(2), tile);
  }
  return view.type.kind == ArrowType::Kind::kBinary &&
         LocateByOffsets(view.data + elements.first * view.type.width, view.type.width,
                         elements.count, buffers[2].span(), tile);
}

// These functions check one string at a time.

template <class Offset>
int64_t LocateOffsetStrings(const ArrayView& view, Selection elements, StringTile& tile) {
  const char* data = view.data;
  const std::span<const char> bytes = view.chunk->buffers[2].span();
  return elements.ForEach([=, &tile](int64_t i, int64_t index) {
    const uint64_t start = LoadElementOnce<Offset>(data, index);
    const uint64_t end = LoadElementOnce<Offset>(data, index + 1);
    if (start > end || end > bytes.size()) return false;
    tile.starts[i] = bytes.data() + start;
    tile.sizes[i] = end - start;
    return true;
  });
}

int64_t LocateViewStrings(const ArrayView& view, Selection elements, StringTile& tile) {
  const char* data = view.data;
  const auto buffers = std::span(view.chunk->buffers).subspan(2);
  return elements.ForEach([=, &tile](int64_t i, int64_t index) {
    const char* element = data + kViewBytes * index;
    const uint64_t size = tile.sizes[i] = LoadElementOnce<uint32_t>(element, 0);
    if (size <= StringTile::kMaxInlineViewBytes) {
      tile.starts[i] = element + 4;
      return true;
    }
    const uint64_t buffer = LoadElementOnce<uint32_t>(element, 2);
    const uint64_t offset = LoadElementOnce<uint32_t>(element, 3);
    if (buffer >= buffers.size() || offset + size > buffers[buffer].size()) return false;
    tile.starts[i] = buffers[buffer].data() + offset;
    return true;
  });
}

int64_t LocateInLayout(const ArrayView& view, Selection elements, StringTile& tile) {
  if (const std::string_view* tokens = view.tokens) {
    return elements.ForEach([=, &tile](int64_t i, int64_t index) {
      tile.starts[i] = tokens[index].data();
      tile.sizes[i] = tokens[index].size();
      return true;
    });
  }
  if (view.type.kind == ArrowType::Kind::kBinaryView)
    return LocateViewStrings(view, elements, tile);
  if (view.type.kind == ArrowType::Kind::kBinary) {
    return view.type.width == 4 ? LocateOffsetStrings<uint32_t>(view, elements, tile)
                                : LocateOffsetStrings<uint64_t>(view, elements, tile);
  }
  return elements.ForEach([&](int64_t i, int64_t index) {
    tile.starts[i] = view.data + index * view.type.width;
    tile.sizes[i] = view.type.width;
    return true;
  });
}

}  // namespace

int64_t LocateStrings(const ArrayView& view, Selection elements, ByteBudget& budget,
                      StringTile& tile) {
  elements = elements.Shift(view.offset);
  int64_t count = elements.count;
  if (!TryLocateConsecutive(view, elements, tile)) {
    if (count > 0) count = LocateInLayout(view, elements, tile);
    SummarizeSizes(count, tile);
  }
  // Splitting has already charged the bytes of tokens.
  if (tile.max_size <= kMaxUnchargedBytes || view.tokens != nullptr) return count;
  UnpackStrings(count, tile);
  const int64_t remaining = budget.remaining();
  int64_t bytes = 0;
  int64_t admitted_count = 0;
  for (; admitted_count < count; ++admitted_count) {
    const uint64_t size = tile.sizes[admitted_count];
    bytes += size > kMaxUnchargedBytes ? static_cast<int64_t>(size) : 0;
    if (bytes > remaining) break;
  }
  budget.Consume(bytes);
  return admitted_count;
}

}  // namespace sparseprep
