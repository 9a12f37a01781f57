#include "core/base/arrow_type.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "sparseprep/keys.h"

namespace sparseprep {
namespace {

using Kind = ArrowType::Kind;

struct KnownFormat {
  std::string_view format;
  std::string_view name;
  ArrowType type;
  // Whether parameters follow `format`.
  bool is_prefix = false;
};

constexpr auto kFormats = std::to_array<KnownFormat>({
    {"u", "string", {Kind::kBinary, 4}},
    {"l", "int64", {Kind::kSigned, 8}},
    {"+l", "list", {Kind::kList, 4}},
    {"vu", "string", {Kind::kBinaryView}},
    {"+L", "list", {Kind::kList, 8}},
    {"U", "string", {Kind::kBinary, 8}},
    {"i", "int32", {Kind::kSigned, 4}},
    {"g", "float64", {Kind::kFloat, 8}},
    {"f", "float32", {Kind::kFloat, 4}},
    {"e", "float16", {Kind::kFloat, 2}},
    {"s", "int16", {Kind::kSigned, 2}},
    {"c", "int8", {Kind::kSigned, 1}},
    {"L", "uint64", {Kind::kUnsigned, 8}},
    {"I", "uint32", {Kind::kUnsigned, 4}},
    {"S", "uint16", {Kind::kUnsigned, 2}},
    {"C", "uint8", {Kind::kUnsigned, 1}},
    {"b", "boolean", {Kind::kBoolean}},
    {"n", "null", {.kind = Kind::kNull, .has_validity = false}},
    {"z", "binary", {Kind::kBinary, 4}},
    {"Z", "binary", {Kind::kBinary, 8}},
    {"vz", "binary", {Kind::kBinaryView}},
    {"+vl", "list", {Kind::kListView, 4}},
    {"+vL", "list", {Kind::kListView, 8}},
    {"+m", "map", {Kind::kMap, 4}},
    {"+s", "struct", {Kind::kStruct}},
    {"+r", "run-end encoded", {.kind = Kind::kRunEnd, .has_validity = false}},
    // Polars exports its 128-bit integers with a format of its own.
    {"_pli128", "int128", {Kind::kDecimal, 16}},
    {"_plu128", "uint128", {Kind::kDecimal, 16}},
    {"+w:", "list", {Kind::kFixedList}, true},
    {"w:", "binary", {Kind::kFixedBinary}, true},
    {"d:", "decimal", {Kind::kDecimal}, true},
    {"+u", "union", {.has_validity = false}, true},
    {"ts", "timestamp", {}, true},
    {"td", "date", {}, true},
    {"tt", "time", {}, true},
    {"tD", "duration", {}, true},
    {"ti", "interval", {}, true},
});

const KnownFormat* FindFormat(std::string_view format) {
  const auto* known = std::ranges::find_if(kFormats, [&](const KnownFormat& candidate) {
    return candidate.is_prefix ? format.starts_with(candidate.format) : format == candidate.format;
  });
  return known == kFormats.end() ? nullptr : known;
}

// `parameters` is "precision,scale" or "precision,scale,bits".
ArrowType ParseDecimal(absl::string_view parameters) {
  constexpr int32_t kMaxScale = 76;
  const std::vector<absl::string_view> parts = absl::StrSplit(parameters, absl::MaxSplits(',', 2));
  int32_t scale = 0;
  int32_t bits = 128;
  if (parts.size() < 2 || !absl::SimpleAtoi(parts[1], &scale) || scale < -kMaxScale ||
      scale > kMaxScale || (parts.size() == 3 && !absl::SimpleAtoi(parts[2], &bits)) ||
      (bits != 32 && bits != 64 && bits != 128 && bits != 256)) {
    return {};
  }
  return {.kind = Kind::kDecimal, .width = bits / 8, .scale = scale};
}

}  // namespace

ArrowType ParseArrowFormat(std::string_view format) {
  const KnownFormat* known = FindFormat(format);
  if (known == nullptr) return {};
  ArrowType type = known->type;
  if (!known->format.ends_with(':')) return type;
  format.remove_prefix(known->format.size());
  const absl::string_view parameters(format.data(), format.size());
  if (type.kind == Kind::kDecimal) return ParseDecimal(parameters);
  return absl::SimpleAtoi(parameters, &type.width) && type.width >= 0 ? type : ArrowType();
}

std::string DescribeArrowFormat(std::string_view format) {
  const KnownFormat* known = FindFormat(format);
  return known != nullptr ? std::string(known->name) : Quote(format);
}

}  // namespace sparseprep
