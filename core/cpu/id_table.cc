// Open addressing with quadratic probing. Each step of a lookup runs on a whole batch and has no
// branch, so that cache misses overlap. Only ids that three probes do not find take the slow path.
#include "core/cpu/id_table.h"

#include <algorithm>
#include <utility>

#include "core/base/prefetch.h"
#include "core/simd/fingerprint.h"

namespace sparseprep {
namespace {

constexpr size_t kInitialSlotCount = size_t{1} << 16;
// BufferPool puts a block of this size in a huge page, which avoids a TLB miss for each lookup.
constexpr size_t kMinBytes = size_t{2} << 20;

// Copies `ids` to `batch`, and computes and prefetches their first slots. If this is inlined, GCC
// keeps the loop's variables on the stack.
template <class Id>
[[gnu::noinline]] void HashBatch(const Id* ids, int64_t count, const SeededIdHash hash,
                                 std::span<const int32_t> slots, int64_t* batch,
                                 uint32_t* home_slots) {
  const auto slot_mask = static_cast<uint32_t>(slots.size() - 1);
  PrefetchAhead(ids, count);
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; ++i) {
    batch[i] = ids[i];
    home_slots[i] = hash(batch[i]) & slot_mask;
    __builtin_prefetch(&slots[home_slots[i]]);
  }
}

}  // namespace

// DictionaryEncode uses the seed's first words, and its hashes must be independent of this one.
SeededIdHash::SeededIdHash()
    : mask_(GetHashSeed().rbegin()[0]),
      first_multiplier_(GetHashSeed().rbegin()[1] | 1),
      second_multiplier_(GetHashSeed().rbegin()[2] | 1) {}

IdTable::IdTable(Allocator& allocator) : allocator_(allocator) { Resize(kInitialSlotCount); }

void IdTable::Resize(size_t slot_count) {
  // The maximum load factor is 3/8.
  const size_t capacity = slot_count / 8 * 3;
  Buffer<int64_t> memory(allocator_, std::max(capacity + slot_count / 2, kMinBytes / 8));
  std::ranges::copy(ids(), memory.data());
  memory_ = std::move(memory);
  ids_ = memory_.span().first(capacity);
  slots_ = {reinterpret_cast<int32_t*>(memory_.data() + capacity), slot_count};
  std::ranges::fill(slots_, 0);
  for (int32_t code = 1; code < size_; ++code) FindSlot(ids_[code]) = code;
}

inline int32_t& IdTable::FindSlot(int64_t id) {
  size_t slot = hash_(id) & (slots_.size() - 1);
  int64_t step = 1;
  for (; slots_[slot] != 0 && ids_[slots_[slot]] != id; ++step) {
    slot = (slot + step) & (slots_.size() - 1);
  }
  probe_count_ += step;
  return slots_[slot];
}

void IdTable::EncodeBatch(Column ids, int32_t begin, int32_t count, int32_t* codes,
                          int32_t* first_indices) {
  const int32_t* const slots = slots_.data();
  int64_t* const stored_ids = ids_.data();
  const auto slot_mask = static_cast<uint32_t>(slots_.size() - 1);
  codes += begin;

  // A client can change `ids` at any time, so the later steps read this copy.
  int64_t batch[kBatchSize];
  uint32_t home_slots[kBatchSize];
  (ids + begin).Visit([&](const auto* typed) {
    HashBatch(typed, count, hash_, slots_, batch, home_slots);
  });
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; ++i) {
    codes[i] = slots[home_slots[i]];
    __builtin_prefetch(stored_ids + codes[i]);
  }
  uint16_t misses[kBatchSize];
  int64_t miss_count = 0;
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; ++i) {
    misses[miss_count] = i;
    miss_count += stored_ids[codes[i]] != batch[i];
  }
  probe_count_ += count;

  for (const uint32_t offset : {1, 3}) {
    probe_count_ += miss_count;
    for (const uint16_t i : std::span(misses, std::exchange(miss_count, 0))) {
      codes[i] = slots[(home_slots[i] + offset) & slot_mask];
      misses[miss_count] = i;
      miss_count += stored_ids[codes[i]] != batch[i];
    }
  }

  for (const uint16_t i : std::span(misses, miss_count)) {
    int32_t& slot = FindSlot(batch[i]);
    if (stored_ids[slot] != batch[i]) {
      slot = size_++;
      stored_ids[slot] = batch[i];
      first_indices[slot] = begin + i;
    }
    codes[i] = slot;
  }
}

void IdTable::Encode(Column ids, int32_t begin, int32_t end, int32_t* codes,
                     int32_t* first_indices) {
  if (size_ == 0 && begin < end) {
    ids_[0] = ids[begin];
    codes[begin] = size_++;
    first_indices[0] = begin++;
  }
  while (begin < end) {
    const int32_t count = std::min(kBatchSize, end - begin);
    if (size_ + count > std::ssize(ids_)) Resize(2 * slots_.size());
    EncodeBatch(ids, begin, count, codes, first_indices);
    begin += count;
  }
}

}  // namespace sparseprep
