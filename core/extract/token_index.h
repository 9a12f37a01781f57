#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/simd/string_tile.h"

namespace sparseprep {

// An immutable hash table from strings to their indices. It stores strings of up to 16 bytes in its
// entries, so that a lookup follows no pointer and calls no function.
class TokenIndex {
 public:
  // No token may be empty.
  explicit TokenIndex(std::vector<std::string> tokens);

  int64_t size() const { return std::ssize(tokens_); }
  // Returns the first token that repeats an earlier one, or null.
  const std::string* duplicate() const { return duplicate_; }

  // Writes the index of each of `count` strings of an unpacked tile, or size() if it is no token.
  void FindIndices(const StringTile& tile, int64_t count, int64_t* indices) const;

 private:
  // A string's first and last bytes, which identify it if it has at most 16.
  struct Key {
    uint64_t first = 0;
    uint64_t last = 0;
    uint64_t size = 0;

    bool operator==(const Key&) const = default;
  };

  static Key MakeKey(std::string_view text);
  size_t ComputeFirstSlot(std::string_view text) const;
  // Returns the slot that has `text`, or the first empty one from `slot`.
  size_t FindSlot(std::string_view text, size_t slot) const;

  const std::vector<std::string> tokens_;
  std::vector<Key> keys_;
  // Token indices, with size() in empty slots. Linear probing; at most a quarter are occupied.
  std::vector<uint32_t> slots_;
  int slot_shift_;
  // They vary between processes, so that a plan cannot list tokens that collide.
  std::array<uint64_t, 3> seeds_;
  const std::string* duplicate_ = nullptr;
};

}  // namespace sparseprep
