#include "core/extract/token_index.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/hash/hash.h"
#include "core/base/bits.h"
#include "core/base/prefetch.h"
#include "core/columns/array_view.h"

namespace sparseprep {
namespace {

constexpr uint64_t kMaxInlineTokenBytes = 16;

}  // namespace

[[gnu::always_inline]] inline TokenIndex::Key TokenIndex::MakeKey(std::string_view text) {
  const char* data = text.data();
  const uint64_t size = text.size();
  const auto load_ends = [&]<class Word>(Word) {
    return Key{LoadElement<Word>(data, 0), LoadElement<Word>(data + size - sizeof(Word), 0), size};
  };
  if (size >= 8) [[likely]]
    return load_ends(uint64_t{});
  if (size >= 4) return load_ends(uint32_t{});
  if (size >= 2) return load_ends(uint16_t{});
  return size == 1 ? load_ends(uint8_t{}) : Key();
}

[[gnu::always_inline]] inline size_t TokenIndex::ComputeFirstSlot(std::string_view text) const {
  if (text.size() > kMaxInlineTokenBytes) [[unlikely]]
    return absl::HashOf(text) >> slot_shift_;
  const Key key = MakeKey(text);
  return (MultiplyAndFold(key.first ^ seeds_[0], key.last ^ (seeds_[1] + key.size)) * seeds_[2]) >>
         slot_shift_;
}

[[gnu::always_inline]] inline size_t TokenIndex::FindSlot(std::string_view text,
                                                          size_t slot) const {
  const Key key = MakeKey(text);
  for (;; slot = (slot + 1) & (slots_.size() - 1)) {
    const uint32_t index = slots_[slot];
    if (index == tokens_.size() ||
        (keys_[index] == key && (key.size <= kMaxInlineTokenBytes || tokens_[index] == text))) {
      return slot;
    }
  }
}

TokenIndex::TokenIndex(std::vector<std::string> tokens)
    : tokens_(std::move(tokens)),
      slots_(std::bit_ceil(4 * tokens_.size() + 2), static_cast<uint32_t>(tokens_.size())),
      slot_shift_(std::countl_zero(uint64_t{slots_.size() - 1})),
      seeds_{absl::HashOf(this, 0), absl::HashOf(this, 1), absl::HashOf(this, 2) | 1} {
  keys_.reserve(tokens_.size());
  for (const std::string& token : tokens_) {
    uint32_t& slot = slots_[FindSlot(token, ComputeFirstSlot(token))];
    if (slot != tokens_.size()) {
      duplicate_ = &token;
      return;
    }
    slot = static_cast<uint32_t>(keys_.size());
    keys_.push_back(MakeKey(token));
  }
}

void TokenIndex::FindIndices(const StringTile& tile, int64_t count,
                             int64_t* __restrict indices) const {
  // A table has thousands of small vocabularies, none of which stays in the cache between calls.
  if (size() <= count) {
    PrefetchStart(slots_.data(), slots_.size() * sizeof(uint32_t));
    PrefetchStart(keys_.data(), keys_.size() * sizeof(Key));
  }
  // No branch of the first loop depends on the table, so its cache misses overlap.
  for (int64_t i = 0; i < count; ++i) {
    indices[i] = static_cast<int64_t>(ComputeFirstSlot(tile[i]));
    __builtin_prefetch(slots_.data() + indices[i]);
  }
  for (int64_t i = 0; i < count; ++i) {
    indices[i] = slots_[FindSlot(tile[i], indices[i])];
  }
}

}  // namespace sparseprep
