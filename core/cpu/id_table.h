#pragma once

#include <cstdint>
#include <span>

#include "core/base/column.h"
#include "core/base/divider.h"
#include "sparseprep/allocator.h"

namespace sparseprep {

// A hash of one id with a random per-process seed.
class SeededIdHash {
 public:
  SeededIdHash();

  // One multiplication would map some arithmetic progressions to a few slots.
  uint32_t operator()(int64_t id) const {
    const uint64_t bits = static_cast<uint64_t>(id) ^ mask_;
    const auto high = static_cast<uint64_t>((Uint128{bits} * first_multiplier_) >> 64);
    return ((high ^ (bits * first_multiplier_)) * second_multiplier_) >> 32;
  }

 private:
  uint64_t mask_;
  uint64_t first_multiplier_;
  uint64_t second_multiplier_;
};

// A growing hash table that assigns codes to ids in order of first occurrence. It is optimized for
// ids that are already in it.
class IdTable {
 public:
  explicit IdTable(Allocator& allocator);

  // Encodes `ids[i]` as `codes[i]` for each i in [begin, end), and sets `first_indices[code]` to i
  // for each new code. It reads each id once.
  void Encode(Column ids, int32_t begin, int32_t end, int32_t* codes, int32_t* first_indices);

  // The id of each code.
  std::span<const int64_t> ids() const { return ids_.first(size_); }
  int32_t size() const { return size_; }
  // The number of slots that Encode has read so far.
  int64_t probe_count() const { return probe_count_; }

 private:
  static constexpr int32_t kBatchSize = 256;

  void Resize(size_t slot_count);
  void EncodeBatch(Column ids, int32_t begin, int32_t count, int32_t* codes,
                   int32_t* first_indices);
  // Returns the slot that has the code of `id`, or else the empty slot for it.
  int32_t& FindSlot(int64_t id);

  Allocator& allocator_;
  const SeededIdHash hash_;
  // Owns `slots_` and `ids_`.
  Buffer<int64_t> memory_;
  // Each slot has a code, or 0 if it is empty. Code 0 itself needs no slot: a search for its id
  // ends at an empty slot, and finds the right code there.
  std::span<int32_t> slots_;
  std::span<int64_t> ids_;
  int32_t size_ = 0;
  int64_t probe_count_ = 0;
};

}  // namespace sparseprep
