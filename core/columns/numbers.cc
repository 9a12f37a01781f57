#include "core/columns/numbers.h"

#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "core/columns/decimal.h"

namespace sparseprep {
namespace {

using Kind = ArrowType::Kind;

float DecodeHalf(uint16_t bits) {
  const int exponent = bits >> 10 & 0x1F;
  const int fraction = bits & 0x3FF;
  float magnitude = fraction == 0 ? std::numeric_limits<float>::infinity()
                                  : std::numeric_limits<float>::quiet_NaN();
  if (exponent == 0) magnitude = std::ldexp(static_cast<float>(fraction), -24);
  if (exponent > 0 && exponent < 0x1F) {
    magnitude = std::ldexp(static_cast<float>(fraction + 0x400), exponent - 25);
  }
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

// Calls `visit` with a function that loads an element, given its index plus the view's offset.
template <class Visit>
auto VisitFloats(const ArrayView& view, Visit visit) {
  const char* data = view.data;
  if (view.type.width == 8)
    return visit([data](int64_t i) { return LoadElement<double>(data, i); });
  if (view.type.width == 4) return visit([data](int64_t i) { return LoadElement<float>(data, i); });
  return visit([data](int64_t i) { return DecodeHalf(LoadElement<uint16_t>(data, i)); });
}

template <class To, class Load>
void CastEach(Selection elements, To* __restrict to, Load load) {
  // NOLINTBEGIN(bugprone-signed-char-misuse): int8 elements are numbers.
  if (elements.offsets != nullptr) {
    for (int64_t i = 0; i < elements.count; ++i) to[i] = static_cast<To>(load(elements[i]));
    return;
  }
  for (int64_t i = 0; i < elements.count; ++i) to[i] = static_cast<To>(load(elements.first + i));
  // NOLINTEND(bugprone-signed-char-misuse)
}

// `view` has booleans or integers.
template <class To>
void CastIntegers(const ArrayView& view, Selection elements, To* to) {
  const char* data = view.data;
  if (view.type.kind == Kind::kBoolean) {
    return CastEach(elements, to, [data](int64_t index) { return LoadBit(data, index); });
  }
  VisitIntegerType(view.type, [&]<class T>(T) {
    CastEach(elements, to, [data](int64_t index) { return LoadElement<T>(data, index); });
  });
}

}  // namespace

bool IsNumber(ArrowType type) {
  return type.kind == Kind::kSigned || type.kind == Kind::kUnsigned || type.kind == Kind::kFloat ||
         type.kind == Kind::kBoolean || type.kind == Kind::kDecimal;
}

int GetExactIntegerBits(ArrowType type) {
  if (type.width == 2) return 11;
  return type.width == 4 ? std::numeric_limits<float>::digits : std::numeric_limits<double>::digits;
}

int64_t ReadIntegers(const ArrayView& view, Selection elements, int64_t* integers) {
  elements = elements.Shift(view.offset);
  if (view.type.kind == Kind::kDecimal) {
    return elements.ForEach([&](int64_t i, int64_t index) {
      const std::optional<uint64_t> value = Decimal(view.data, index, view.type).ToUnsigned();
      integers[i] = static_cast<int64_t>(value.value_or(0));
      return value.has_value();
    });
  }
  if (view.type.kind == Kind::kFloat) {
    const auto limit = static_cast<double>(int64_t{1} << GetExactIntegerBits(view.type));
    return VisitFloats(view, [&](auto load) {
      return elements.ForEach([&](int64_t i, int64_t index) {
        const double value = load(index);
        integers[i] = std::abs(value) < limit ? static_cast<int64_t>(value) : 0;
        return static_cast<double>(integers[i]) == value;
      });
    });
  }
  CastIntegers(view, elements, integers);
  return elements.count;
}

void ReadDoubles(const ArrayView& view, Selection elements, double* doubles) {
  elements = elements.Shift(view.offset);
  if (view.type.kind == Kind::kDecimal) {
    CastEach(elements, doubles,
             [&](int64_t index) { return Decimal(view.data, index, view.type).ToDouble(); });
  } else if (view.type.kind == Kind::kFloat) {
    VisitFloats(view, [&](auto load) { CastEach(elements, doubles, load); });
  } else {
    CastIntegers(view, elements, doubles);
  }
}

std::string FormatNumber(const ArrayView& view, int64_t element) {
  const int64_t index = view.offset + element;
  if (view.type.kind == Kind::kDecimal) return Decimal(view.data, index, view.type).ToString();
  if (view.type.kind == Kind::kBoolean) return LoadBit(view.data, index) != 0 ? "true" : "false";
  if (view.type.kind == Kind::kFloat) {
    // std::format would need a newer libgcc than the wheel may depend on.
    return VisitFloats(view, [&](auto load) {
      std::array<char, 32> text;
      return std::string(text.data(), std::to_chars(text.begin(), text.end(), load(index)).ptr);
    });
  }
  return VisitIntegerType(
      view.type, [&]<class T>(T) { return std::to_string(LoadElement<T>(view.data, index)); });
}

}  // namespace sparseprep
