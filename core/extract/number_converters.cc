// The converters that take numbers: Ids, Buckets and weights.
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/columns/numbers.h"
#include "core/extract/converter.h"
#include "core/simd/tile.h"
#include "core/simd/values.h"

namespace sparseprep {
namespace {

using Kind = ArrowType::Kind;

class IdsConverter final : public Converter {
 public:
  IdsConverter() : Converter("Ids", Input::kNumbers) {}

  ConversionTraits GetTraits(ArrowType type) const override {
    const bool is_integer = type.kind == Kind::kSigned || type.kind == Kind::kUnsigned;
    const bool is_uint32 = type.kind == Kind::kUnsigned && type.width == 4;
    return {.can_fail = !is_integer && type.kind != Kind::kBoolean,
            .is_unsigned =
                type.kind == Kind::kDecimal || (type.kind == Kind::kUnsigned && type.width == 8),
            .fits_int32 = type.kind != Kind::kDecimal && type.width <= 4 && !is_uint32};
  }

  int64_t Convert(const ArrayView& values, Selection elements, ByteBudget& /*text_budget*/,
                  int64_t* words) const override {
    return ReadIntegers(values, elements, words);
  }

  std::string DescribeValidValues(ArrowType type) const override {
    if (type.kind != Kind::kFloat) return "a whole number in [0, 2^64)";
    return absl::StrCat("a whole number of magnitude below 2^", GetExactIntegerBits(type),
                        ", above which float", 8 * type.width, " rounds ids");
  }
};

class BucketsConverter final : public Converter {
 public:
  explicit BucketsConverter(std::vector<double> boundaries)
      : Converter("Buckets", Input::kNumbers), boundaries_(std::move(boundaries)) {}

  ConversionTraits GetTraits(ArrowType /*type*/) const override { return {.fits_int32 = true}; }

  int64_t Convert(const ArrayView& values, Selection elements, ByteBudget& /*text_budget*/,
                  int64_t* words) const override {
    double numbers[kTileSize];
    ReadDoubles(values, elements, numbers);
    FindBuckets(boundaries_, numbers, elements.count, words);
    return elements.count;
  }

 private:
  std::vector<double> boundaries_;
};

class WeightConverter final : public Converter {
 public:
  WeightConverter() : Converter("a weight", Input::kNumbers) {}

  ConversionTraits GetTraits(ArrowType type) const override {
    return {.can_fail =
                type.kind == Kind::kDecimal || (type.kind == Kind::kFloat && type.width == 8)};
  }

  int64_t Convert(const ArrayView& values, Selection elements, ByteBudget& /*text_budget*/,
                  int64_t* words) const override {
    double numbers[kTileSize];
    ReadDoubles(values, elements, numbers);
    for (int64_t i = 0; i < elements.count; ++i) {
      const auto weight = static_cast<float>(numbers[i]);
      if (std::isinf(weight) && !std::isinf(numbers[i])) return i;
      words[i] = std::bit_cast<int32_t>(weight);
    }
    return elements.count;
  }

  std::string DescribeValidValues(ArrowType /*type*/) const override {
    return "a weight in the range of float32";
  }
};

}  // namespace

absl::StatusOr<ConverterPointer> CreateConverter(const feature::Ids& /*ids*/) {
  return std::make_shared<const IdsConverter>();
}

absl::StatusOr<ConverterPointer> CreateConverter(const feature::Buckets& buckets) {
  const std::vector<double>& boundaries = buckets.boundaries;
  for (size_t i = 0; i < boundaries.size(); ++i) {
    if (std::isnan(boundaries[i])) return MakeInvalidArgumentError("boundary ", i, " is NaN");
    if (i > 0 && boundaries[i] < boundaries[i - 1]) {
      return MakeInvalidArgumentError("boundaries descend from ", boundaries[i - 1], " to ",
                                      boundaries[i], " at index ", i);
    }
  }
  return std::make_shared<const BucketsConverter>(boundaries);
}

const Converter& GetWeightConverter() {
  static const WeightConverter converter;
  return converter;
}

}  // namespace sparseprep
