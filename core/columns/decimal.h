#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "core/base/arrow_type.h"

namespace sparseprep {

// One element of an Arrow decimal array of any width.
class Decimal {
 public:
  Decimal(const char* data, int64_t index, ArrowType type);

  // Returns nullopt unless the value is a whole number in [0, 2^64).
  std::optional<uint64_t> ToUnsigned() const;
  // Returns the nearest double.
  double ToDouble() const;
  std::string ToString() const;

 private:
  // Little-endian words.
  using Magnitude = std::array<uint64_t, 4>;

  static bool FitsOneWord(const Magnitude& words) { return (words[1] | words[2] | words[3]) == 0; }
  // Replaces `words` with the quotient, and returns the remainder.
  static uint64_t DivideInPlace(Magnitude& words, uint64_t divisor);

  Magnitude magnitude_;
  bool is_negative_;
  int32_t scale_;
};

}  // namespace sparseprep
