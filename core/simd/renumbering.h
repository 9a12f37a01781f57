#pragma once

#include <bit>
#include <cstdint>
#include <variant>

#include "core/ir/shard_rule.h"

namespace sparseprep {

// Converts an id whose shard is known to its shard-local id, without a division. The arithmetic
// may wrap at any width that contains the result, so that wide ids can use 32-bit lanes. A
// default-constructed value leaves ids unchanged.
struct Renumbering {
  // The result is valid for ids below the rule's `in_range_limit`, and for any id under a signed
  // modulo rule.
  static Renumbering FromRule(const ShardRule& rule) {
    if (const auto* block = std::get_if<BlockRule>(&rule.kind)) {
      return {.stride = block->rows_per_shard.divisor};
    }
    if (const auto* uneven = std::get_if<BoundariesRule>(&rule.kind)) {
      return {.boundaries = uneven->boundaries};
    }
    // The shard count divides id - shard exactly, so the quotient is a shift by the count's
    // trailing zeros, multiplied by the inverse of its odd factor.
    const uint64_t shard_count = std::get<ModuloRule>(rule.kind).shard_count.divisor;
    const int zero_count = std::countr_zero(shard_count);
    return {.shift = zero_count, .stride = 1, .inverse = InvertOdd(shard_count >> zero_count)};
  }

  // Returns the inverse modulo 2^64. Each Newton step doubles the number of correct bits, from 5.
  static constexpr uint64_t InvertOdd(uint64_t odd) {
    uint64_t result = (3 * odd) ^ 2;
    for (int step = 0; step < 4; ++step) result *= 2 - odd * result;
    return result;
  }

  bool ChangesIds() const { return stride != 0 || boundaries != nullptr; }

  uint64_t GetOffset(uint64_t shard) const {
    return boundaries != nullptr ? boundaries[shard] : shard * stride >> shift;
  }

  int64_t Apply(int64_t id, uint64_t shard) const {
    return static_cast<int64_t>(((id >> shift) - GetOffset(shard)) * inverse);
  }

  int shift = 0;
  uint64_t stride = 0;
  const uint64_t* boundaries = nullptr;
  uint64_t inverse = 1;
};

}  // namespace sparseprep
