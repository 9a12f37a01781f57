#include "tests/support/random_values.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <string_view>
#include <vector>

namespace sparseprep::test {
namespace {

using Domain = ValueDomain::Kind;
using ValueKind = ValueType::Kind;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Int128 kUint64Max = std::numeric_limits<uint64_t>::max();

Int128 ComputePowerOfTen(int exponent) {
  Int128 power = 1;
  for (; exponent > 0; --exponent) power *= 10;
  return power;
}

double RoundToWidth(double number, int width) {
  if (width == 2) return static_cast<double>(static_cast<_Float16>(number));
  return width == 4 ? static_cast<float>(number) : number;
}

// Returns a string that depends only on the arguments, and contains no byte of any separator. XXH3
// has separate code for sizes up to 3, 8, 16, 128 and 240, and a view inlines up to 12 bytes.
std::string MakeToken(uint64_t index, int64_t size) {
  constexpr std::string_view kAlphabet = "abcdefghijklmnopqrstuvwxyz0123456789 \xC3\xA9";
  if (size == 0) size = 1 + index % (index % 53 == 0 ? 300 : 19);
  std::string token;
  for (; std::ssize(token) < size; index /= kAlphabet.size()) {
    token += kAlphabet[index % kAlphabet.size()];
  }
  // Long tokens then have a common prefix.
  std::ranges::reverse(token);
  return token;
}

feature::Buckets GenerateBuckets(RandomGenerator& rng) {
  std::vector<double> boundaries(rng.Choose({0, 1, 2, 3, 8, rng.LogUniform(200)}));
  for (double& boundary : boundaries) {
    const double small = rng.UniformBetween(-20, 100);
    boundary = rng.Choose<double>({small, small, small / 10, small / 100, -0.0, kInfinity,
                                   -kInfinity, std::ldexp(small, rng.UniformBelow(64)),
                                   std::ldexp(1, rng.Choose({31, 32, 53, 63, 64}))});
  }
  std::ranges::sort(boundaries);
  return {boundaries};
}

feature::Vocabulary GenerateVocabulary(RandomGenerator& rng, ValueDomain domain) {
  std::set<std::string> strings;
  std::set<int64_t> integers;
  for (int64_t remaining = rng.LogUniform(150) - 1; remaining > 0; --remaining) {
    strings.insert(MakeToken(rng.LogUniform(300) - 1, domain.string_size));
    integers.insert(rng.Choose({rng.LogUniform(300) - 2, rng.LogUniform(300) - 2, INT64_MIN}));
  }
  const auto shuffle = [&](auto tokens) {
    rng.Shuffle(tokens);
    return feature::Vocabulary{tokens};
  };
  if (domain.kind == Domain::kText) return shuffle(std::vector(std::from_range, strings));
  integers.insert(1);
  return shuffle(std::vector(std::from_range, integers));
}

}  // namespace

Feature::Kind GenerateFeatureKind(RandomGenerator& rng, ValueDomain& domain) {
  domain.string_size = rng.BernoulliOneIn(3) ? rng.Choose({1, 8, 8, 12, 13, 16}) : 0;
  switch (rng.UniformBelow(9)) {
    case 0:
    case 1:
      domain.kind = Domain::kText;
      return feature::Text{};
    case 2:
      domain.kind = Domain::kText;
      return feature::Text{
          rng.Choose<std::string>({"|", ",", std::string(1, '\0'), "||", "<>", "\xE2\x86\x92"})};
    case 3:
      domain.kind = Domain::kHex;
      return feature::Hex{};
    case 4:
      domain.kind = Domain::kNumbers;
      return GenerateBuckets(rng);
    case 5:
      domain.kind = rng.BernoulliOneIn(2) ? Domain::kText : Domain::kWholeNumbers;
      return GenerateVocabulary(rng, domain);
    default:
      domain.kind = Domain::kWholeNumbers;
      return rng.BernoulliOneIn(2) ? Feature::Kind() : feature::Ids{};
  }
}

ValueType GenerateValueType(RandomGenerator& rng, ValueDomain domain) {
  if (domain.kind != Domain::kWeights && rng.BernoulliOneIn(40)) return {ValueKind::kNull};
  if (domain.kind == Domain::kText || domain.kind == Domain::kHex) return {ValueKind::kString};
  if (domain.kind != Domain::kWholeNumbers && rng.BernoulliOneIn(2)) {
    return {ValueKind::kFloat, rng.Choose<int>({4, 8})};
  }
  const int width = rng.Choose<int>({1, 2, 4, 8, 8});
  return rng.Choose<ValueType>({{ValueKind::kSigned, 8},
                                {ValueKind::kSigned, width},
                                {ValueKind::kSigned, width},
                                {ValueKind::kUnsigned, width},
                                {ValueKind::kUnsigned, width},
                                {ValueKind::kBoolean},
                                {ValueKind::kFloat, rng.Choose<int>({2, 4, 8})},
                                {ValueKind::kDecimal, 4 << rng.UniformBelow(4),
                                 rng.Choose<int>({0, 0, 1, 2, 8, 18, -1, -3})}});
}

ValueGenerator::ValueGenerator(RandomGenerator& rng, ValueDomain domain, ValueType type)
    : rng_(rng),
      domain_(domain),
      type_(type),
      cardinality_(rng.Choose({0, 3, rng.LogUniform(300)})),
      absent_one_in_(rng.Choose({0, 0, 0, 2, 10, 1000})),
      has_only_nulls_(rng.BernoulliOneIn(2)) {}

Value ValueGenerator::GeneratePresent() {
  const Int128 count = Int128{1} << (8 * std::min(type_.width, 8));
  switch (type_.kind) {
    case ValueKind::kNull:
      return {};
    case ValueKind::kBoolean:
      return Int128{rng_.UniformBelow(2)};
    case ValueKind::kSigned:
      return GenerateInteger(-count / 2, count / 2 - 1);
    case ValueKind::kUnsigned:
      return GenerateInteger(0, count - 1);
    case ValueKind::kFloat:
      return RoundToWidth(GenerateFloat(), type_.width);
    case ValueKind::kDecimal:
      return GenerateDecimal();
    default:
      if (domain_.kind == Domain::kHex) return GenerateHex();
      return MakeToken(GenerateInteger(0, kUint64Max), domain_.string_size);
  }
}

Value ValueGenerator::GeneratePresentOrAbsent() {
  return absent_one_in_ > 0 && rng_.BernoulliOneIn(absent_one_in_) ? GenerateAbsent()
                                                                   : GeneratePresent();
}

Value ValueGenerator::GenerateAbsent() {
  if (has_only_nulls_ || rng_.BernoulliOneIn(2)) return {};
  if (type_.kind == ValueKind::kFloat) return std::numeric_limits<double>::quiet_NaN();
  return type_.kind == ValueKind::kString ? Value(std::string()) : Value();
}

Value ValueGenerator::GenerateInvalid() {
  if (domain_.kind == Domain::kWeights) {
    const bool overflows =
        type_.kind == ValueKind::kFloat && type_.width == 8 && rng_.BernoulliOneIn(2);
    return overflows ? Value(-1e39) : GenerateAbsent();
  }
  if (type_.kind == ValueKind::kFloat) {
    const double limit = type_.width == 2 ? 0x1p11 : (type_.width == 4 ? 0x1p24 : 0x1p53);
    return rng_.Choose<double>({0.5, -1.25, limit, -limit, kInfinity});
  }
  if (type_.kind == ValueKind::kDecimal) {
    const Int128 unit = ComputePowerOfTen(type_.scale);
    return rng_.Choose<Int128>({-1, 1, type_.width >= 16 ? (kUint64Max + 1) * unit : -1});
  }
  if (domain_.kind != Domain::kHex || type_.kind == ValueKind::kNull) return GeneratePresent();
  if (rng_.BernoulliOneIn(3)) {
    return rng_.Choose<std::string>({"0x", std::string(17, '0'), "0x0x1", "-1"});
  }
  // These characters are next to the ranges of digits, in either case.
  std::string digits = GenerateHex();
  digits[rng_.UniformBelow(std::ssize(digits))] =
      rng_.Choose<char>({'/', ':', '@', 'G', '`', 'g', ' ', '\0', '\x10', '\xB1'});
  return digits;
}

// Requires low <= 0 <= high.
Int128 ValueGenerator::GenerateInteger(Int128 low, Int128 high) {
  if (cardinality_ > 0) return std::min<Int128>(rng_.UniformBelow(cardinality_), high);
  if (rng_.BernoulliOneIn(20)) return rng_.BernoulliOneIn(2) ? low : high;
  const Int128 bits = (Int128{rng_.NextBits() >> 1} << 64) + rng_.NextBits();
  const Int128 magnitude = (bits % (high + 1)) >> (rng_.BernoulliOneIn(2) ? 0 : bits % 61);
  return low < 0 && rng_.BernoulliOneIn(3) ? -magnitude : magnitude;
}

Int128 ValueGenerator::GenerateDecimal() {
  const Int128 high = ComputePowerOfTen(type_.width == 4 ? 9 : (type_.width == 8 ? 18 : 38)) - 1;
  if (domain_.kind != Domain::kWholeNumbers) {
    const Int128 limit = std::min(high, ComputePowerOfTen(30));
    return GenerateInteger(-limit, limit);
  }
  const Int128 unit = ComputePowerOfTen(type_.scale);
  const Int128 max_whole = std::min(high / unit, kUint64Max / ComputePowerOfTen(-type_.scale));
  return GenerateInteger(0, max_whole) * unit;
}

double ValueGenerator::GenerateFloat() {
  const Int128 limit = (Int128{1} << (type_.width == 2 ? 11 : (type_.width == 4 ? 24 : 53))) - 1;
  const auto whole = static_cast<double>(GenerateInteger(-limit, limit));
  if (rng_.BernoulliOneIn(30)) return -0.0;
  if (domain_.kind == Domain::kWholeNumbers) return whole;
  return rng_.Choose<double>(
      {whole, whole / 10, whole / 100, whole * 1e-7, rng_.BernoulliOneIn(9) ? -kInfinity : -whole});
}

std::string ValueGenerator::GenerateHex() {
  const auto number = static_cast<uint64_t>(GenerateInteger(0, kUint64Max));
  const std::string_view digits = number % 3 == 0 ? "0123456789ABCDEF" : "0123456789abcdef";
  std::string text;
  int64_t digit_count = domain_.string_size;
  if (digit_count == 0) {
    text = rng_.Choose<const char*>({"", "", "", "0x", "0X"});
    digit_count = rng_.UniformBetween(1, 16);
  }
  while (digit_count-- > 0) text += digits[(number >> (4 * digit_count)) % 16];
  return text;
}

}  // namespace sparseprep::test
