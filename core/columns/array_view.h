// Reads Arrow arrays whose contents another process may change at any time. Sizes come from private
// metadata and are checked once; each offset or index is loaded once, and checked before its use.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/arrow_type.h"
#include "core/columns/selection.h"
#include "sparseprep/table.h"

namespace sparseprep {

// A ColumnChunk whose fixed-width buffers are known to cover its elements. A selection that is
// passed with a view must be within [0, length).
struct ArrayView {
  // How an element refers to an element of `inner`. kField is one field of a struct.
  enum class Encoding { kPlain, kDictionary, kRunEnd, kField };

  const ColumnChunk* chunk = nullptr;
  Encoding encoding = Encoding::kPlain;
  // For kDictionary and kRunEnd, the type of the indices or run ends.
  ArrowType type;
  int64_t length = 0;
  int64_t offset = 0;
  // Null if no element is null.
  const char* validity = nullptr;
  // The values, offsets, views, indices or run ends.
  const char* data = nullptr;
  int64_t run_count = 0;
  // If set, these private strings replace the buffers.
  const std::string_view* tokens = nullptr;
  std::unique_ptr<ArrayView> inner;

  // Returns the array that remains when every encoding is removed.
  const ArrayView& GetPlain() const { return inner ? inner->GetPlain() : *this; }
};

// `depth` counts the arrays that contain `chunk`.
absl::StatusOr<ArrayView> CreateArrayView(const ColumnChunk& chunk, int depth);
// Views child `field` of the struct array `chunk`. It is null wherever the struct is.
absl::StatusOr<ArrayView> CreateFieldView(const ColumnChunk& chunk, size_t field, int depth);

// Returns the error for a buffer or an index that breaks Arrow's rules.
absl::Status MakeMalformedArrayError(std::string_view cause);

// Maps at most kTileSize `elements`, none of them null, to those of `view.GetPlain()`. The result
// may point to `buffer`, and ends before the first element whose index is out of range.
Selection ResolveElements(const ArrayView& view, Selection elements, int64_t* buffer);

// Maps at most kTileSize `elements` of a dictionary or run-end array to those of `view.inner`, or
// to -1 if that is out of range. `indices` may be `elements.offsets`.
void DecodeIndices(const ArrayView& view, Selection elements, int64_t* indices);

template <class T>
[[gnu::always_inline]] inline T LoadElement(const char* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

// For an integer that an address depends on: the compiler cannot repeat this load after a check.
template <class T>
[[gnu::always_inline]] inline T LoadElementOnce(const char* data, int64_t index) {
  T value = LoadElement<T>(data, index);
  asm("" : "+r"(value));
  return value;
}

inline uint8_t LoadBit(const char* bitmap, int64_t index) {
  return static_cast<uint8_t>(bitmap[index >> 3]) >> (index & 7) & 1;
}

// Calls `visit` with a value of the C++ type of `type`, which is kSigned or kUnsigned.
template <class Visit>
[[gnu::always_inline]] inline auto VisitIntegerType(ArrowType type, Visit visit) {
  const bool is_signed = type.kind == ArrowType::Kind::kSigned;
  if (type.width == 8) return is_signed ? visit(int64_t{}) : visit(uint64_t{});
  if (type.width == 4) return is_signed ? visit(int32_t{}) : visit(uint32_t{});
  if (type.width == 2) return is_signed ? visit(int16_t{}) : visit(uint16_t{});
  return is_signed ? visit(int8_t{}) : visit(uint8_t{});
}

}  // namespace sparseprep
