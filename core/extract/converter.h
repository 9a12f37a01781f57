#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/columns/array_view.h"
#include "core/columns/byte_budget.h"
#include "sparseprep/feature.h"

namespace sparseprep {

// The properties of converting values of one type.
struct ConversionTraits {
  // Whether some present value could be an error.
  bool can_fail = false;
  bool is_unsigned = false;
  bool fits_int32 = false;
};

// Maps each present value of a plain array to a 64-bit word: an id, or the bits of a weight.
class Converter {
 public:
  enum class Input { kNumbers, kStrings };

  // `name` is the subject of an error message, such as "Hex".
  Converter(std::string_view name, Input input) : name_(name), input_(input) {}
  virtual ~Converter() = default;

  std::string_view name() const { return name_; }
  Input input() const { return input_; }
  bool Accepts(ArrowType type) const;

  // For a type that is not accepted, `can_fail` may be false.
  virtual ConversionTraits GetTraits(ArrowType type) const = 0;

  // Converts at most kTileSize `elements` of an accepted type. Returns the number that precede the
  // first error.
  virtual int64_t Convert(const ArrayView& values, Selection elements, ByteBudget& text_budget,
                          int64_t* words) const = 0;

  // Returns the values of an accepted type that do not fail, such as "a whole number".
  virtual std::string DescribeValidValues(ArrowType /*type*/) const { return "valid"; }

  // Returns the id of the values that are not in a vocabulary.
  virtual std::optional<int64_t> GetUnknownId() const { return std::nullopt; }

  // Returns whether converting a dictionary's entry costs more than caching the result.
  bool IsCacheable() const { return input_ == Input::kStrings; }

 private:
  std::string_view name_;
  Input input_;
};

using ConverterPointer = std::shared_ptr<const Converter>;

// Each function checks the feature's options.
absl::StatusOr<ConverterPointer> CreateConverter(const feature::Ids& ids);
absl::StatusOr<ConverterPointer> CreateConverter(const feature::Text& text);
absl::StatusOr<ConverterPointer> CreateConverter(const feature::Hex& hex);
absl::StatusOr<ConverterPointer> CreateConverter(const feature::Buckets& buckets);
absl::StatusOr<ConverterPointer> CreateConverter(const feature::Vocabulary& vocabulary);

// Its words are float32 bit patterns.
const Converter& GetWeightConverter();

}  // namespace sparseprep
