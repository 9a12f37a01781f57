#include "core/columns/decimal.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdint>
#include <cstring>

#include "core/base/divider.h"

namespace sparseprep {
namespace {

// The largest exponent whose power of ten fits in 64 bits. Each such power is also an exact double.
constexpr int32_t kMaxExponent = 19;

constexpr auto kPowersOfTen = [] {
  std::array<uint64_t, kMaxExponent + 1> powers = {1};
  for (size_t i = 1; i < powers.size(); ++i) powers[i] = 10 * powers[i - 1];
  return powers;
}();

}  // namespace

Decimal::Decimal(const char* data, int64_t index, ArrowType type) : scale_(type.scale) {
  std::array<char, sizeof(Magnitude)> bytes;
  std::memcpy(bytes.data(), data + index * type.width, type.width);
  is_negative_ = (bytes[type.width - 1] & 0x80) != 0;
  std::fill(bytes.begin() + type.width, bytes.end(), static_cast<char>(is_negative_ ? -1 : 0));
  magnitude_ = std::bit_cast<Magnitude>(bytes);
  if (!is_negative_) return;
  bool carry = true;
  for (uint64_t& word : magnitude_) {
    word = ~word + carry;
    carry &= word == 0;
  }
}

uint64_t Decimal::DivideInPlace(Magnitude& words, uint64_t divisor) {
  uint64_t remainder = 0;
  for (size_t i = words.size(); i-- > 0;) {
    const Uint128 dividend = Uint128{remainder} << 64 | words[i];
    if (dividend == 0) continue;
    words[i] = static_cast<uint64_t>(dividend / divisor);
    remainder = static_cast<uint64_t>(dividend) - words[i] * divisor;
  }
  return remainder;
}

std::optional<uint64_t> Decimal::ToUnsigned() const {
  if (is_negative_) return std::nullopt;
  Magnitude words = magnitude_;
  for (int32_t scale = scale_; scale > 0; scale -= kMaxExponent) {
    if (DivideInPlace(words, kPowersOfTen[std::min(scale, kMaxExponent)]) != 0) return std::nullopt;
  }
  if (!FitsOneWord(words)) return std::nullopt;
  uint64_t value = words[0];
  for (int32_t scale = scale_; scale < 0; ++scale) {
    if (__builtin_mul_overflow(value, 10, &value)) return std::nullopt;
  }
  return value;
}

double Decimal::ToDouble() const {
  if (FitsOneWord(magnitude_) && magnitude_[0] < uint64_t{1} << 53 && scale_ >= 0 &&
      scale_ <= kMaxExponent) {
    // Both operands are exact, so the quotient is rounded once.
    const double value =
        static_cast<double>(magnitude_[0]) / static_cast<double>(kPowersOfTen[scale_]);
    return is_negative_ ? -value : value;
  }
  const std::string text = ToString();
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

std::string Decimal::ToString() const {
  // The digits are generated from the least significant.
  std::string text(std::max(-scale_, 0), '0');
  Magnitude words = magnitude_;
  uint64_t digits = 0;
  for (int32_t digit = 0; digit <= std::max(scale_, 0) || digits != 0 || words != Magnitude{};
       ++digit) {
    if (digit % kMaxExponent == 0) digits = DivideInPlace(words, kPowersOfTen[kMaxExponent]);
    if (digit == scale_ && digit > 0) text += '.';
    text += static_cast<char>('0' + digits % 10);
    digits /= 10;
  }
  if (is_negative_) text += '-';
  std::ranges::reverse(text);
  return text;
}

}  // namespace sparseprep
