// A branch on whether a code is new would often be mispredicted. So each code is first written to
// the next free dictionary entry, and an empty slot is read as the index of that entry: the lookup
// then succeeds for new and known codes alike. Only a collision branches, and the table is sparse.
#include "core/cpu/dictionary_encode.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/base/prefetch.h"
#include "core/simd/fingerprint.h"

namespace sparseprep {
namespace {

// Returns log2 of the table's slot count. A large table is denser, because cache misses cost more
// than collisions.
int ComputeSlotBitCount(int32_t count) {
  const int item_bit_count = std::bit_width<uint32_t>(count - 1);
  return std::max(std::min(item_bit_count + 3, 17), item_bit_count + 1);
}

// Multiply-shift with a random odd multiplier is universal. Each probe has its own multiplier, so
// no input causes long probe sequences.
uint64_t HashForProbe(uint64_t code, uint64_t probe, const HashSeed& seed) {
  return code * (seed[probe % seed.size()] | 1) + probe * (seed.back() | 1);
}

// `Slot` is an unsigned type whose maximum is at least `count`, and marks an empty slot. A lookup
// uses one load of its code, because codes may be ids that a client can change concurrently.
template <class Slot, class Code>
[[gnu::noinline]] int32_t EncodeWithSlots(const Code* codes, int64_t count,
                                          int32_t* dictionary_indices, int32_t* first_indices,
                                          Allocator& allocator) {
  const int bit_count = ComputeSlotBitCount(static_cast<int32_t>(count));
  const int shift = 64 - bit_count;
  const size_t slot_count = size_t{1} << bit_count;
  const Buffer<uint64_t> memory(allocator, count + slot_count * sizeof(Slot) / sizeof(uint64_t));
  uint64_t* const dictionary = memory.data();
  auto* const table = reinterpret_cast<Slot*>(dictionary + count);
  std::fill_n(table, slot_count, std::numeric_limits<Slot>::max());

  const HashSeed& seed = GetHashSeed();
  const uint64_t first_multiplier = HashForProbe(1, 0, seed);
  uint64_t distinct_count = 0;
  for (int64_t item = 0; item < count; ++item) {
    PrefetchAhead(codes + item, 1);
    if constexpr (sizeof(Slot) > sizeof(uint16_t)) {
      const auto later_code = static_cast<uint64_t>(codes[std::min(item + 16, count - 1)]);
      __builtin_prefetch(table + (later_code * first_multiplier >> shift));
    }
    const auto code = static_cast<uint64_t>(codes[item]);
    dictionary[distinct_count] = code;
    first_indices[distinct_count] = static_cast<int32_t>(item);
    uint64_t slot = code * first_multiplier >> shift;
    uint64_t stored = table[slot];
    uint64_t index = std::min(stored, distinct_count);
    if (dictionary[index] != code) [[unlikely]] {
      for (uint64_t probe = 1; dictionary[index] != code; ++probe) {
        slot = HashForProbe(code, probe, seed) >> shift;
        stored = table[slot];
        index = std::min(stored, distinct_count);
      }
    }
    table[slot] = static_cast<Slot>(index);
    dictionary_indices[item] = static_cast<int32_t>(index);
    distinct_count += distinct_count < stored;
  }
  return static_cast<int32_t>(distinct_count);
}

}  // namespace

int32_t DictionaryEncode(Column codes, int32_t count, int32_t* dictionary_indices,
                         int32_t* first_indices, Allocator& allocator) {
  if (count == 0) return 0;
  return codes.Visit([&](const auto* typed) {
    // 16-bit slots halve the table's size, so more of it stays in the cache.
    return count <= std::numeric_limits<uint16_t>::max()
               ? EncodeWithSlots<uint16_t>(typed, count, dictionary_indices, first_indices,
                                           allocator)
               : EncodeWithSlots<uint32_t>(typed, count, dictionary_indices, first_indices,
                                           allocator);
  });
}

}  // namespace sparseprep
