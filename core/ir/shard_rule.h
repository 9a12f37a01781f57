// The scalar definition of how `partition` assigns an id to a shard. Vector kernels implement the
// common cases, and are tested against the same results.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <variant>

#include "core/base/divider.h"
#include "sparseprep/array.h"
#include "sparseprep/batch.h"

namespace sparseprep {

struct ShardAssignment {
  uint32_t shard;
  // The id relative to its shard.
  int64_t id;
};

// Reinterprets `id` as an unsigned integer of the width of `type`, as FBGEMM does.
SP_HOST_DEVICE inline uint64_t ToUnsignedId(int64_t id, IdType type) {
  return id & (type == IdType::kInt32 ? UINT32_MAX : UINT64_MAX);
}

// Each rule's AssignShard accepts any id. `unsigned_id` must be ToUnsignedId of `id`.

struct BlockRule {
  SP_HOST_DEVICE ShardAssignment AssignShard(int64_t /*id*/, uint64_t unsigned_id) const {
    if (unsigned_id < covered_row_count) {
      const uint64_t shard = rows_per_shard.Quotient(unsigned_id);
      return {static_cast<uint32_t>(shard),
              static_cast<int64_t>(unsigned_id - shard * rows_per_shard.divisor)};
    }
    return {static_cast<uint32_t>(blocks_per_shard.Quotient(blocks.Remainder(unsigned_id))),
            static_cast<int64_t>(blocks.Quotient(unsigned_id))};
  }

  Divider<uint64_t> rows_per_shard;
  // The total row count of all blocks. Larger ids are assigned to the blocks round-robin.
  uint64_t covered_row_count;
  Divider<uint64_t> blocks;
  Divider<uint64_t> blocks_per_shard;
};

struct BoundariesRule {
  SP_HOST_DEVICE ShardAssignment AssignShard(int64_t /*id*/, uint64_t unsigned_id) const {
    if (unsigned_id >= boundaries[shard_count.divisor]) {
      return {static_cast<uint32_t>(shard_count.Remainder(unsigned_id)),
              static_cast<int64_t>(shard_count.Quotient(unsigned_id))};
    }
    // A branchless binary search finds the last boundary that is at most the id.
    uint64_t shard = 0;
    for (uint64_t remaining = shard_count.divisor; remaining > 1; remaining -= remaining / 2) {
      shard += boundaries[shard + remaining / 2] <= unsigned_id ? remaining / 2 : 0;
    }
    return {static_cast<uint32_t>(shard), static_cast<int64_t>(unsigned_id - boundaries[shard])};
  }

  // Each shard's first id, then the table's row count.
  const uint64_t* boundaries;
  Divider<uint64_t> shard_count;
};

struct ModuloRule {
  SP_HOST_DEVICE ShardAssignment AssignShard(int64_t id, uint64_t unsigned_id) const {
    if (is_unsigned) {
      return {static_cast<uint32_t>(shard_count.Remainder(unsigned_id)),
              static_cast<int64_t>(shard_count.Quotient(unsigned_id))};
    }
    return {static_cast<uint32_t>(shard_count.FloorRemainder(id)),
            static_cast<int64_t>(shard_count.FloorQuotient(id))};
  }

  Divider<uint64_t> shard_count;
  bool is_unsigned = false;
};

struct ShardRule {
  ShardAssignment AssignShard(int64_t id, uint64_t unsigned_id) const {
    return std::visit([&](const auto& rule) { return rule.AssignShard(id, unsigned_id); }, kind);
  }

  // Returns n if the rule is a signed modulo 2^n: the low n bits of an id are then its shard, and
  // an arithmetic shift gives its new id.
  std::optional<int> GetShardBitCount() const {
    const auto* modulo = std::get_if<ModuloRule>(&kind);
    if (modulo == nullptr || modulo->is_unsigned ||
        !std::has_single_bit(modulo->shard_count.divisor)) {
      return std::nullopt;
    }
    return modulo->shard_count.shift;
  }

  // Returns whether the rule reads an id whose top bit is set as a large number, not a negative
  // one.
  bool ReadsIdsAsUnsigned() const {
    const auto* modulo = std::get_if<ModuloRule>(&kind);
    return modulo == nullptr || modulo->is_unsigned;
  }

  std::variant<BlockRule, BoundariesRule, ModuloRule> kind;
  // Owns the array that BoundariesRule::boundaries points to.
  Array<uint64_t> boundaries;

  uint32_t last_shard = 0;

  // Ids in [0, in_range_limit) are neither rejected nor spread.
  uint64_t in_range_limit = 0;
  // Ids in [0, narrow_limit) can also be assigned in 32-bit arithmetic, using `narrow_divider` if
  // the rule divides.
  uint64_t narrow_limit = 0;
  Divider<uint32_t> narrow_divider{1};
};

}  // namespace sparseprep
