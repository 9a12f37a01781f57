#include "core/rows/key_orders.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>

#include "core/base/located_error.h"
#include "core/base/prefetch.h"
#include "core/base/status.h"
#include "core/simd/fingerprint.h"

namespace sparseprep {
namespace {

constexpr int32_t kNoKeyIndex = -1;
// A sparse table finds nearly every name in its first slot, so the probe loop is predictable.
constexpr size_t kSlotsPerKey = 8;

[[gnu::cold, gnu::noinline]] absl::Status MakeKeyOrderError(const char* prefix,
                                                            std::string_view name,
                                                            const char* suffix) {
  return MakeLocatedError(prefix, KeyLabel{name}, suffix);
}

}  // namespace

KeyOrderMatcher::KeyOrderMatcher(const Keys& first_keys)
    : first_keys_(first_keys), identity_(first_keys.size()) {
  std::ranges::iota(identity_, 0);
}

[[gnu::always_inline]] inline int32_t& KeyOrderMatcher::FindSlot(std::string_view name,
                                                                 const void* hash_secret) {
  for (size_t slot =
           XXH3_64bits_withSecret(name.data(), name.size(), hash_secret, XXH3_SECRET_SIZE_MIN);
       ; ++slot) {
    int32_t& key = slots_[slot & (slots_.size() - 1)];
    if (key == kNoKeyIndex || first_keys_[key] == name) return key;
  }
}

absl::StatusOr<KeyOrder> KeyOrderMatcher::LookUpNames(const Keys& keys) {
  const void* const hash_secret = GetHashSeed().data();
  const size_t key_count = first_keys_.size();
  if (slots_.empty()) {
    slots_.assign(std::bit_ceil(kSlotsPerKey * key_count), kNoKeyIndex);
    for (const int32_t key : identity_) FindSlot(first_keys_[key], hash_secret) = key;
  }

  const std::span<int32_t> memory = permutations_.emplace_back(2 * key_count, kNoKeyIndex);
  const std::span<int32_t> key_indices = memory.first(key_count);
  const std::span<int32_t> batch_key_indices = memory.last(key_count);
  int32_t batch_key = 0;
  for (const std::string& name : keys) {
    // Long names are separate allocations.
    PrefetchAhead(&name, 1);
    __builtin_prefetch(keys[std::min<size_t>(batch_key + 16, keys.size() - 1)].data());
    const int32_t key = FindSlot(name, hash_secret);
    if (key == kNoKeyIndex) {
      return MakeKeyOrderError(": has ", name, ", which the first batch lacks");
    }
    if (batch_key_indices[key] != kNoKeyIndex) {
      return MakeKeyOrderError(": ", name, " appears twice; keys must be distinct");
    }
    key_indices[batch_key] = key;
    batch_key_indices[key] = batch_key++;
  }
  if (keys.size() < key_count) {
    const auto missing = std::ranges::find(batch_key_indices, kNoKeyIndex);
    return MakeKeyOrderError(": lacks ", first_keys_[missing - batch_key_indices.begin()],
                             ", which the first batch has");
  }
  return KeyOrder{.key_indices = key_indices, .batch_key_indices = batch_key_indices};
}

absl::StatusOr<KeyOrder> KeyOrderMatcher::MatchKeys(const Keys& keys) {
  const KeyOrder identity{
      .key_indices = identity_, .batch_key_indices = identity_, .is_identity = true};
  const std::string* const address = std::to_address(keys.begin());
  if (address == std::to_address(first_keys_.begin())) return identity;
  if (const auto cached = orders_.find(address); cached != orders_.end()) return cached->second;
  if (keys == first_keys_) return orders_[address] = identity;
  SP_ASSIGN_OR_RETURN(const KeyOrder order, LookUpNames(keys));
  return orders_[address] = order;
}

}  // namespace sparseprep
