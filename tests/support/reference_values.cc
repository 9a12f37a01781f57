#include "tests/support/reference_values.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <format>

namespace sparseprep::test {
namespace {

using ValueKind = ValueType::Kind;

std::optional<int64_t> ConvertDecimalToId(Int128 integer, int scale) {
  constexpr Int128 kLimit = Int128{1} << 64;
  for (; scale > 0; --scale, integer /= 10) {
    if (integer % 10 != 0) return std::nullopt;
  }
  for (; scale < 0 && integer > 0 && integer < kLimit; ++scale) integer *= 10;
  if (integer < 0 || integer >= kLimit) return std::nullopt;
  return static_cast<int64_t>(integer);
}

std::optional<int64_t> ConvertNumberToId(const Value& value, ValueType type) {
  if (type.kind == ValueKind::kString) return std::nullopt;
  if (type.kind == ValueKind::kDecimal)
    return ConvertDecimalToId(std::get<Int128>(value), type.scale);
  if (type.kind != ValueKind::kFloat) return static_cast<int64_t>(std::get<Int128>(value));
  const double number = std::get<double>(value);
  const double limit = type.width == 2 ? 0x1p11 : (type.width == 4 ? 0x1p24 : 0x1p53);
  if (number != std::trunc(number) || std::abs(number) >= limit) return std::nullopt;
  return static_cast<int64_t>(number);
}

std::optional<double> ConvertToDouble(const Value& value, ValueType type) {
  if (type.kind == ValueKind::kString) return std::nullopt;
  if (type.kind == ValueKind::kFloat) return std::get<double>(value);
  // strtod rounds to the nearest double.
  return std::strtod(std::format("{}e{}", std::get<Int128>(value), -type.scale).c_str(), nullptr);
}

std::optional<int64_t> ParseHex(std::string digits) {
  if (digits.starts_with("0x") || digits.starts_with("0X")) digits.erase(0, 2);
  if (digits.empty() || digits.size() > 16 ||
      digits.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
    return std::nullopt;
  }
  return std::stoull(digits, nullptr, 16);
}

std::optional<int64_t> FindToken(const feature::Vocabulary& vocabulary, const Value& value,
                                 ValueType type) {
  if (const auto* tokens = std::get_if<std::vector<int64_t>>(&vocabulary.tokens)) {
    const std::optional<int64_t> id = ConvertNumberToId(value, type);
    if (!id) return std::nullopt;
    return std::ranges::find(*tokens, *id) - tokens->begin();
  }
  if (type.kind != ValueKind::kString) return std::nullopt;
  const auto& tokens = std::get<std::vector<std::string>>(vocabulary.tokens);
  return std::ranges::find(tokens, std::get<std::string>(value)) - tokens.begin();
}

}  // namespace

bool IsAbsent(const Value& value) {
  if (const auto* number = std::get_if<double>(&value)) return std::isnan(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return text->empty();
  return std::holds_alternative<std::monostate>(value);
}

std::optional<int64_t> ConvertToId(const Feature::Kind& kind, const Value& value, ValueType type) {
  const auto* text = std::get_if<std::string>(&value);
  if (std::holds_alternative<feature::Text>(kind)) {
    if (text == nullptr) return std::nullopt;
    return XXH3_64bits(text->data(), text->size());
  }
  if (std::holds_alternative<feature::Hex>(kind)) {
    return text != nullptr ? ParseHex(*text) : std::nullopt;
  }
  if (const auto* buckets = std::get_if<feature::Buckets>(&kind)) {
    const std::optional<double> number = ConvertToDouble(value, type);
    if (!number) return std::nullopt;
    return std::ranges::count_if(buckets->boundaries,
                                 [&](double boundary) { return boundary <= *number; });
  }
  if (const auto* vocabulary = std::get_if<feature::Vocabulary>(&kind)) {
    return FindToken(*vocabulary, value, type);
  }
  return ConvertNumberToId(value, type);
}

std::optional<float> ConvertToWeight(const Value& value, ValueType type) {
  const std::optional<double> number = ConvertToDouble(value, type);
  if (!number) return std::nullopt;
  const auto weight = static_cast<float>(*number);
  if (std::isinf(weight) && !std::isinf(*number)) return std::nullopt;
  return weight;
}

bool HasUnsignedIds(const Feature::Kind& kind, ValueType type) {
  if (std::holds_alternative<std::monostate>(kind) || std::holds_alternative<feature::Ids>(kind)) {
    return type.kind == ValueKind::kDecimal ||
           (type.kind == ValueKind::kUnsigned && type.width == 8);
  }
  return !std::holds_alternative<feature::Buckets>(kind) &&
         !std::holds_alternative<feature::Vocabulary>(kind);
}

std::vector<std::string> SplitText(const std::string& text, const std::string& separator) {
  std::vector<std::string> tokens(1);
  for (size_t index = 0; index < text.size();) {
    if (text.compare(index, separator.size(), separator) == 0) {
      tokens.emplace_back();
      index += separator.size();
    } else {
      tokens.back() += text[index++];
    }
  }
  return tokens;
}

int64_t HashCombination(const std::vector<int64_t>& ids, uint64_t salt) {
  std::vector<uint8_t> bytes;
  for (const int64_t id : ids) {
    for (int byte = 0; byte < 8; ++byte) bytes.push_back(id >> (8 * byte));
  }
  return XXH64(bytes.data(), bytes.size(), salt);
}

}  // namespace sparseprep::test
