#include "core/extract/value_errors.h"

#include <array>
#include <optional>
#include <string>
#include <utility>

#include "core/base/status.h"
#include "core/columns/numbers.h"
#include "core/columns/strings.h"

namespace sparseprep {
namespace {

using Kind = ArrowType::Kind;

// What to call, for each TableLibrary.
struct Advice {
  const char* read_as_text;
  const char* cast_to_integers;
  const char* keep_integers;
};

constexpr auto kAdvice = std::to_array<Advice>({
    {"", "", ""},
    {" with pyarrow.csv.ConvertOptions(column_types={name: pyarrow.string()})",
     " with pyarrow.compute.cast",
     "; pyarrow.csv reads ids of 2^63 or more as floats, unless column_types gives the column "
     "pyarrow.uint64()"},
    {" with pandas.read_csv(dtype={name: str})", " with astype",
     "; pandas turns integers that have nulls into floats, unless it reads them with "
     "dtype_backend=\"pyarrow\" or converts them with to_pandas(types_mapper=pandas.ArrowDtype)"},
    {" with polars.read_csv(schema_overrides={name: polars.String})", " with cast", ""},
});

// Returns nullopt for a string that is outside its buffer.
std::optional<std::string> FormatValue(const ArrayView& plain, int64_t element) {
  if (IsNumber(plain.type)) return FormatNumber(plain, element);
  if (!IsString(plain.type)) return "the value";
  std::optional<std::string> value;
  ByteBudget unlimited(INT64_MAX, "");
  ForEachString(plain, {.first = element, .count = 1}, unlimited,
                [&](int64_t /*i*/, std::string_view text) {
                  value = Quote(text);
                  return true;
                });
  return value;
}

std::string AdviseOnType(const Converter& converter, ArrowType type, const Advice& advice) {
  if (IsNumber(type)) {
    return absl::StrCat("if a reader turned its text into numbers, read it as text",
                        advice.read_as_text, "; if it has integer ids, use Ids");
  }
  if (IsString(type)) {
    return absl::StrCat(
        converter.name() == "Ids" ? "use Text, Hex or Vocabulary for strings; " : "",
        "if they spell numbers, convert the column", advice.cast_to_integers);
  }
  if (type.kind == Kind::kOther) {
    return absl::StrCat("convert a date or a time to integers of a fixed unit",
                        advice.cast_to_integers);
  }
  return "flatten it to one list for each row, or make a column of each field";
}

}  // namespace

absl::Status ExplainConversionFailure(const Converter& converter, const ArrayView& view,
                                      int64_t element, TableLibrary library) {
  int64_t buffer = 0;
  const Selection resolved = ResolveElements(view, {.first = element, .count = 1}, &buffer);
  if (resolved.count == 0) {
    return MakeMalformedArrayError("a dictionary index or a run end is out of range");
  }
  const ArrayView& plain = view.GetPlain();
  const std::optional<std::string> value = FormatValue(plain, resolved[0]);
  if (!value) return MakeMalformedArrayError("the string is outside its buffer");

  const auto library_index = static_cast<size_t>(std::to_underlying(library));
  const Advice& advice = kAdvice[library_index < kAdvice.size() ? library_index : 0];
  if (converter.Accepts(plain.type)) {
    return MakeInvalidArgumentError(
        *value, " is not ", converter.DescribeValidValues(plain.type),
        converter.name() == "Ids" && plain.type.kind == Kind::kFloat
            ? absl::StrCat("; use Buckets for a dense feature", advice.keep_integers)
            : "");
  }
  return MakeInvalidArgumentError(
      *value, " has type ", DescribeArrowFormat(plain.chunk->format), ", but ",
      std::string(converter.name()), " takes ",
      converter.input() == Converter::Input::kStrings ? "strings" : "numbers", "; ",
      AdviseOnType(converter, plain.type, advice));
}

const char* DescribeAbsentElement(const ArrayView& view, int64_t element) {
  if (view.validity != nullptr && LoadBit(view.validity, view.offset + element) == 0) return "null";
  if (view.encoding == ArrayView::Encoding::kField) {
    return DescribeAbsentElement(*view.inner, view.offset + element);
  }
  if (view.inner) {
    DecodeIndices(view, {.first = element, .count = 1}, &element);
    return element < 0 ? "null" : DescribeAbsentElement(*view.inner, element);
  }
  if (view.type.kind == Kind::kFloat) return "NaN";
  return IsString(view.type) ? "an empty string" : "null";
}

}  // namespace sparseprep
