#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/base/host_device.h"

namespace sparseprep {

__extension__ using Uint128 = unsigned __int128;

// Divides by a constant with one multiply-add and a shift (Robison, 2005), exactly, for every
// numerator. The constants are public because vector kernels apply the same steps.
template <class Unsigned>
struct Divider {
  static constexpr int kBits = std::numeric_limits<Unsigned>::digits;
  using DoubleWidth = std::conditional_t<kBits == 64, Uint128, uint64_t>;

  constexpr explicit Divider(Unsigned value) : divisor(value), shift(std::bit_width(value) - 1) {
    if (std::has_single_bit(divisor)) return;
    // The reciprocal is rounded up if the rounding error is small enough. Otherwise it is rounded
    // down, and `addend` increments the numerator to compensate.
    const DoubleWidth scale = DoubleWidth{1} << (kBits + shift);
    const bool round_up = divisor - scale % divisor <= DoubleWidth{1} << shift;
    multiplier = static_cast<Unsigned>(scale / divisor + round_up);
    addend = round_up ? 0 : multiplier;
  }

  SP_HOST_DEVICE constexpr Unsigned Quotient(Unsigned n) const {
    return static_cast<Unsigned>((DoubleWidth{n} * multiplier + addend) >> kBits) >> shift;
  }

  SP_HOST_DEVICE constexpr Unsigned Remainder(Unsigned n) const {
    return n - Quotient(n) * divisor;
  }

  // Rounds down, also for negative numerators.
  SP_HOST_DEVICE constexpr Unsigned FloorQuotient(std::make_signed_t<Unsigned> n) const {
    const auto sign = static_cast<Unsigned>(n >> (kBits - 1));
    return Quotient(static_cast<Unsigned>(n) ^ sign) ^ sign;
  }

  SP_HOST_DEVICE constexpr Unsigned FloorRemainder(std::make_signed_t<Unsigned> n) const {
    return static_cast<Unsigned>(n) - FloorQuotient(n) * divisor;
  }

  Unsigned divisor;
  int shift;
  Unsigned multiplier = std::numeric_limits<Unsigned>::max();
  Unsigned addend = std::numeric_limits<Unsigned>::max();
};

}  // namespace sparseprep
