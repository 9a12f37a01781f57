#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/columns/scratch.h"
#include "core/extract/converter.h"
#include "core/simd/tile.h"
#include "sparseprep/allocator.h"

namespace sparseprep {

// Converts each entry of a dictionary when an element first uses it. An unused entry is no error.
class EntryCache {
 public:
  explicit EntryCache(Allocator& allocator) : word_memory_(allocator), flag_memory_(allocator) {}

  // Switches to `entries` and returns true, unless that costs too much for `position_count`.
  bool TryUse(const ArrayView& entries, int64_t position_count) {
    if (entries_ != nullptr && AreSameStrings(*entries_, entries)) return true;
    if ((cleared_entry_count_ + entries.length) / kMaxCachedEntriesPerPosition > position_count) {
      return false;
    }
    cleared_entry_count_ += entries.length;
    entries_ = &entries;
    words_ = word_memory_.Reserve(entries.length);
    is_converted_ = flag_memory_.Reserve(entries.length);
    std::fill_n(is_converted_, entries.length, 0);
    return true;
  }

  // Requires that TryUse has accepted `entries`.
  int64_t Convert(const Converter& converter, const ArrayView& entries, Selection elements,
                  ByteBudget& text_budget, int64_t* words) {
    int64_t* cached_words = words_;
    uint8_t* is_converted = is_converted_;
    int64_t pending[kTileSize];
    int64_t pending_count = 0;
    elements.ForEach([&](int64_t /*i*/, int64_t entry) {
      pending[pending_count] = entry;
      pending_count += 1 - std::exchange(is_converted[entry], 1);
      return true;
    });
    const int64_t converted_count = converter.Convert(
        entries, {.count = pending_count, .offsets = pending}, text_budget, words);
    for (int64_t i = 0; i < converted_count; ++i) cached_words[pending[i]] = words[i];
    const int64_t failed_entry = converted_count < pending_count ? pending[converted_count] : -1;
    return elements.ForEach([&](int64_t i, int64_t entry) {
      if (entry == failed_entry) return false;
      words[i] = cached_words[entry];
      return true;
    });
  }

 private:
  // Clearing a cache costs time for every entry, so a column clears at most this many for each of
  // its positions.
  static constexpr int64_t kMaxCachedEntriesPerPosition = 16;

  // The chunks of a column usually share one dictionary.
  static bool AreSameStrings(const ArrayView& a, const ArrayView& b) {
    return a.chunk == b.chunk || (a.offset == b.offset && a.length == b.length &&
                                  std::ranges::equal(a.chunk->buffers, b.chunk->buffers, {},
                                                     &Array<char>::data, &Array<char>::data));
  }

  const ArrayView* entries_ = nullptr;
  int64_t cleared_entry_count_ = 0;
  Scratch<int64_t> word_memory_;
  Scratch<uint8_t> flag_memory_;
  int64_t* words_ = nullptr;
  uint8_t* is_converted_ = nullptr;
};

}  // namespace sparseprep
