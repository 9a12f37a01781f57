// The scalar definitions of `bounds` and `hash`, shared by the CPU and the GPU.
#pragma once

#include <cstdint>
#include <variant>

#include "core/base/divider.h"
#include "sparseprep/plan.h"

namespace sparseprep {

// Equivalent to std::rotl, which GPU code cannot call.
SP_HOST_DEVICE inline uint64_t RotateLeft(uint64_t bits, int shift) {
  return bits << shift | bits >> (64 - shift);
}

struct BoundsRule {
  SP_HOST_DEVICE bool Contains(int64_t id) const {
    return static_cast<uint64_t>(id) < static_cast<uint64_t>(row_count);
  }

  int64_t row_count;
  Bounds::OnError on_error;
};

// XXH3-64 of the id's 8 little-endian bytes, scaled to the table. Checkpoints depend on these
// results, so they must never change.
struct MixHash {
  static constexpr uint64_t kMultiplier = 0x9FB21C651E98DF25;
  // The two words of XXH3's default secret that inputs of 4 to 8 bytes use, combined.
  static constexpr uint64_t kSecret = 0xC73AB174C5ECD5A2;

  MixHash(uint64_t table_row_count, uint64_t salt, uint64_t reserved_row_count = 0)
      : first_row(reserved_row_count),
        row_count(table_row_count - first_row),
        key(kSecret - (salt ^ (uint64_t{__builtin_bswap32(static_cast<uint32_t>(salt))} << 32))) {}

  SP_HOST_DEVICE int64_t operator()(int64_t id) const {
    uint64_t bits = RotateLeft(static_cast<uint64_t>(id), 32) ^ key;
    bits = (bits ^ RotateLeft(bits, 49) ^ RotateLeft(bits, 24)) * kMultiplier;
    bits = (bits ^ ((bits >> 35) + sizeof(id))) * kMultiplier;
    return static_cast<int64_t>(first_row + ((Uint128{bits ^ (bits >> 28)} * row_count) >> 64));
  }

  // The results are in [first_row, first_row + row_count).
  uint64_t first_row;
  uint64_t row_count;
  uint64_t key;
};

struct ModuloHash {
  explicit ModuloHash(uint64_t table_row_count, uint64_t reserved_row_count = 0)
      : first_row(reserved_row_count),
        row_count(table_row_count - first_row),
        divider(row_count),
        narrow_divider(row_count <= UINT32_MAX ? row_count : 1) {}

  SP_HOST_DEVICE int64_t operator()(int64_t id) const {
    return static_cast<int64_t>(first_row +
                                (is_unsigned ? divider.Remainder(id) : divider.FloorRemainder(id)));
  }

  // The results are in [first_row, first_row + row_count).
  uint64_t first_row;
  uint64_t row_count;
  Divider<uint64_t> divider;
  // Valid only if `row_count` fits in 32 bits.
  Divider<uint32_t> narrow_divider;
  bool is_unsigned = false;
};

using HashRule = std::variant<MixHash, ModuloHash>;

}  // namespace sparseprep
