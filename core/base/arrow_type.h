// The types of Arrow's C data interface, grouped by memory layout.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sparseprep {

// The size of an element of a string view array.
inline constexpr int64_t kViewBytes = 16;

struct ArrowType {
  enum class Kind {
    kNull,
    kBoolean,
    // `width` is the size of an element in bytes.
    kSigned,
    kUnsigned,
    kFloat,
    kDecimal,
    kFixedBinary,
    // Strings or bytes. `width` is the size of an offset.
    kBinary,
    kBinaryView,
    // `width` is the size of an offset.
    kList,
    kListView,
    kMap,
    // `width` is the number of elements in each list.
    kFixedList,
    kStruct,
    kRunEnd,
    // No feature takes it, so only its validity bitmap, if it has one, is ever read.
    kOther,
  };

  Kind kind = Kind::kOther;
  int32_t width = 0;
  // A decimal is its integer times 10^-scale.
  int32_t scale = 0;
  // Whether the first buffer is a validity bitmap.
  bool has_validity = true;
};

// An unknown or malformed `format` is Kind::kOther.
ArrowType ParseArrowFormat(std::string_view format);

// Returns a name for an error message, such as "float64".
std::string DescribeArrowFormat(std::string_view format);

}  // namespace sparseprep
