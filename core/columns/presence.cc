#include "core/columns/presence.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "core/simd/string_tile.h"
#include "core/simd/tile.h"

namespace sparseprep {
namespace {

using Kind = ArrowType::Kind;

// Selection::ForEach may stop early, which would keep this loop from being vectorized.
template <class Test>
void MarkEach(Selection elements, uint8_t* __restrict present, Test is_present) {
  if (elements.offsets != nullptr) {
    for (int64_t i = 0; i < elements.count; ++i) present[i] = is_present(elements[i]);
    return;
  }
  for (int64_t i = 0; i < elements.count; ++i) present[i] = is_present(elements.first + i);
}

void ClearNulls(const char* validity, Selection elements, uint8_t* __restrict present) {
  int64_t i = 0;
  if (elements.offsets == nullptr) {
    for (; i < elements.count && elements[i] % 8 != 0; ++i) {
      present[i] &= LoadBit(validity, elements[i]);
    }
    // Spreads 8 bits over 8 bytes: isolates bit j in byte j, then carries it to that byte's top
    // bit.
    constexpr uint64_t kOnes = 0x0101010101010101;
    for (; i + 8 <= elements.count; i += 8) {
      const uint64_t bits = LoadElement<uint8_t>(validity, elements[i] / 8) * kOnes;
      const uint64_t mask = ((bits & 0x8040201008040201) + 0x7F * kOnes) >> 7 & kOnes;
      const uint64_t word = LoadElement<uint64_t>(reinterpret_cast<char*>(present + i), 0) & mask;
      std::memcpy(present + i, &word, sizeof(word));
    }
  }
  for (; i < elements.count; ++i) present[i] &= LoadBit(validity, elements[i]);
}

// Ignores the validity bitmap. `elements` include the view's offset.
void MarkPlain(const ArrayView& view, Selection elements, uint8_t* present) {
  const char* data = view.data;
  const auto mark_nonempty = [&]<class Offset>(Offset) {
    MarkEach(elements, present, [data](int64_t index) {
      return LoadElement<Offset>(data, index) != LoadElement<Offset>(data, index + 1);
    });
  };
  const auto mark_numbers = [&]<class Float>(Float) {
    MarkEach(elements, present,
             [data](int64_t index) { return !std::isnan(LoadElement<Float>(data, index)); });
  };
  if (view.tokens != nullptr) {
    return MarkEach(elements, present,
                    [tokens = view.tokens](int64_t index) { return !tokens[index].empty(); });
  }
  switch (view.type.kind) {
    case Kind::kBinary:
      return view.type.width == 4 ? mark_nonempty(int32_t{}) : mark_nonempty(int64_t{});
    case Kind::kBinaryView:
      return MarkEach(elements, present,
                      [data](int64_t index) { return LoadElement<int32_t>(data, 4 * index) != 0; });
    case Kind::kFloat:
      if (view.type.width > 2) {
        return view.type.width == 4 ? mark_numbers(float{}) : mark_numbers(double{});
      }
      return MarkEach(elements, present, [data](int64_t index) {
        constexpr uint16_t kInfinityBits = 0x7C00;
        return (LoadElement<uint16_t>(data, index) & 0x7FFF) <= kInfinityBits;
      });
    default:
      const bool is_empty = view.type.kind == Kind::kFixedBinary && view.type.width == 0;
      std::fill_n(present, elements.count, view.type.kind != Kind::kNull && !is_empty);
  }
}

// Ignores the validity bitmap.
void MarkEncoded(const ArrayView& view, Selection elements, uint8_t* present) {
  // Searching this many entries in order costs less than decoding one element.
  constexpr int64_t kMaxSearchedEntriesPerElement = 4;
  const ArrayView& entries = *view.inner;
  const bool is_small = entries.length <= kMaxSearchedEntriesPerElement * elements.count;
  if (entries.length == 0 || !(is_small ? MayHaveAbsentElements(entries, {.count = entries.length})
                                        : MayHaveAbsentElements(entries))) {
    std::fill_n(present, elements.count, 1);
    return;
  }
  int64_t indices[kTileSize];
  uint8_t is_malformed[kTileSize];
  for (int64_t start = 0; start < elements.count; start += kTileSize) {
    const int64_t count = std::min(kTileSize, elements.count - start);
    DecodeIndices(view, elements.Slice(start, count), indices);
    for (int64_t i = 0; i < count; ++i) {
      is_malformed[i] = indices[i] < 0;
      indices[i] += is_malformed[i];
    }
    MarkPresent(*view.inner, {.count = count, .offsets = indices}, present + start);
    for (int64_t i = 0; i < count; ++i) present[start + i] |= is_malformed[i];
  }
}

}  // namespace

bool MayHaveAbsentElements(const ArrayView& view) {
  if (view.validity != nullptr) return true;
  if (view.inner) return MayHaveAbsentElements(*view.inner);
  const Kind kind = view.type.kind;
  return kind == Kind::kBinary || kind == Kind::kBinaryView || kind == Kind::kFloat ||
         kind == Kind::kNull || (kind == Kind::kFixedBinary && view.type.width == 0);
}

bool MayHaveAbsentElements(const ArrayView& view, Selection elements) {
  if (view.validity == nullptr && elements.offsets == nullptr) {
    const int64_t first = view.offset + elements.first;
    if (view.tokens != nullptr) {
      return std::ranges::any_of(std::span(view.tokens + first, elements.count),
                                 &std::string_view::empty);
    }
    const int32_t width = view.type.width;
    if (view.type.kind == Kind::kBinary) {
      return HasEqualOffsets(view.data + first * width, width, elements.count);
    }
    if (view.type.kind == Kind::kBinaryView) {
      return HasEmptyView(view.data + first * kViewBytes, elements.count);
    }
  }
  return MayHaveAbsentElements(view);
}

void MarkPresent(const ArrayView& view, Selection elements, uint8_t* present) {
  const Selection shifted = elements.Shift(view.offset);
  if (view.encoding == ArrayView::Encoding::kPlain) {
    MarkPlain(view, shifted, present);
  } else if (view.encoding == ArrayView::Encoding::kField) {
    MarkPresent(*view.inner, shifted, present);
  } else {
    MarkEncoded(view, elements, present);
  }
  if (view.validity != nullptr) ClearNulls(view.validity, shifted, present);
}

}  // namespace sparseprep
