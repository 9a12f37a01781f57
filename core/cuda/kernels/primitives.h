// Primitives that the kernels share. nvcc compiles all of core/cuda/kernels for a GPU, and the
// tests compile it for the host. Each supplies a `System` type with these methods:
//
//   void* Allocate(size_t bytes);    memory that is valid until the job completes
//   void ForEach(count, step);       calls step(i) for each i in [0, count), in parallel
//   void ForEachWarp(count, word_count, kernel);
//                                    calls kernel(warp, i) on the 32 lanes of a warp for each i.
//                                    Each warp has `word_count` words of shared memory
//   void ExclusiveSum(values, count);
//   void SortPairs(keys, sorted_keys, values, sorted_values, count, key_bits);
//
// A `Warp` has these:
//
//   int lane();
//   uint32_t Ballot(bool predicate);    bit i is lane i's predicate. It does not order memory
//   void Sync();                        orders the lanes' accesses to shared memory
//   int32_t Load(int32_t word);         these access the warp's shared memory
//   void Store(int32_t word, int32_t value);
//   void AtomicIncrement(int32_t word);
//   void AtomicOr(int32_t word, uint32_t bits);
#pragma once

#include <cstdint>

#include "core/cuda/kernels/intrinsics.h"

namespace sparseprep::cuda {

inline constexpr int kWarpSize = 32;
// The shared memory that a block can have on every GPU, without a kernel attribute.
inline constexpr int32_t kMaxSharedWordCount = (48 << 10) / sizeof(int32_t);

template <class T, class System>
T* AllocateScratch(System& system, int64_t count) {
  return static_cast<T*>(system.Allocate(count * sizeof(T)));
}

template <class T, class System>
void Fill(System& system, T* values, int32_t count, T value) {
  system.ForEach(count, [=] SP_DEVICE(int32_t i) { values[i] = value; });
}

// Returns `count + 1` sums. Element i is the sum of `term(j)` for all j in [0, i).
template <class T, class System, class Term>
const T* ComputePrefixSums(System& system, int32_t count, Term term) {
  T* sums = AllocateScratch<T>(system, int64_t{count} + 1);
  system.ForEach(int64_t{count} + 1,
                 [=] SP_DEVICE(int32_t i) { sums[i] = i < count ? term(i) : T{0}; });
  system.ExclusiveSum(sums, int64_t{count} + 1);
  return sums;
}

template <class Key>
struct SortedKeys {
  Key* keys;
  // The original index of each key.
  int32_t* indices;
};

// Sorts stably by the low `key_bits` bits of each key.
template <class Key, class System>
SortedKeys<Key> SortIndices(System& system, const Key* keys, int32_t count, int key_bits) {
  auto* indices = AllocateScratch<int32_t>(system, count);
  system.ForEach(count, [=] SP_DEVICE(int32_t i) { indices[i] = i; });
  const SortedKeys<Key> sorted{AllocateScratch<Key>(system, count),
                               AllocateScratch<int32_t>(system, count)};
  system.SortPairs(keys, sorted.keys, indices, sorted.indices, count, key_bits);
  return sorted;
}

// Returns the largest i in (low, high] for which `predicate(i)` is true, or `low` if there is none.
// `predicate` must be true for a prefix of the range, and false for the rest.
template <class Predicate>
SP_DEVICE int32_t FindLastTrue(int32_t low, int32_t high, const Predicate& predicate) {
  while (low < high) {
    const int32_t middle = high - (high - low) / 2;
    if (predicate(middle)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

// Returns how many of the `limit` values after `*start` (if `step` is 1) or before it (if -1) equal
// it. Equal values must be adjacent. Uses exponential search.
template <class T>
SP_DEVICE int32_t CountAdjacentEqual(const T* start, int32_t step, int32_t limit) {
  const auto equal = [=](int32_t distance) { return start[distance * step] == *start; };
  int32_t equal_count = 0;
  while (equal_count < limit / 2 && equal(2 * equal_count + 1)) equal_count = 2 * equal_count + 1;
  return FindLastTrue(equal_count, equal_count < limit / 2 ? 2 * equal_count : limit, equal);
}

// `starts` contains the first index of each range. Returns the last range in [low, high] that
// starts at or before `index`.
SP_DEVICE inline int32_t FindRange(const int32_t* starts, int32_t low, int32_t high,
                                   int64_t index) {
  return FindLastTrue(low, high, [=](int32_t range) { return starts[range] <= index; });
}

// Finds which of several consecutive ranges contains an index. This lets a kernel use one thread
// per index, whatever the ranges' sizes; the threads of a warp search the same few entries.
struct RangeLookup {
  static constexpr int kBlockBits = 6;

  SP_DEVICE int32_t operator()(int32_t index) const {
    const int32_t* block = first_in_block + (index >> kBlockBits);
    return FindRange(starts, block[0], block[1], index);
  }

  const int32_t* starts;
  // The range that contains each block's first index.
  const int32_t* first_in_block;
};

// `starts` contains the first index of each of `range_count` ranges. The last range ends at `end`.
template <class System>
RangeLookup MakeRangeLookup(System& system, const int32_t* starts, int32_t range_count,
                            int32_t end) {
  const int32_t block_count = (end >> RangeLookup::kBlockBits) + 2;
  int32_t* first_in_block = AllocateScratch<int32_t>(system, block_count);
  system.ForEach(block_count, [=] SP_DEVICE(int32_t block) {
    first_in_block[block] =
        FindRange(starts, 0, range_count - 1, int64_t{block} << RangeLookup::kBlockBits);
  });
  return {starts, first_in_block};
}

}  // namespace sparseprep::cuda
