#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "sparseprep/keys.h"

namespace sparseprep {

// The permutation between one batch's keys and the first batch's keys.
struct KeyOrder {
  // For each key of the batch, its index in the first batch.
  std::span<const int32_t> key_indices;
  // The inverse: for each key of the first batch, its index in the batch.
  std::span<const int32_t> batch_key_indices;
  bool is_identity = false;
};

// Matches the key names of a request's batches with those of its first batch. Copies of one `Keys`
// are matched once.
class KeyOrderMatcher {
 public:
  explicit KeyOrderMatcher(const Keys& first_keys);

  // Fails unless `keys` is a permutation of the first batch's keys; the caller prepends "batch N"
  // to the message. `keys` must outlive the matcher, which owns the result's arrays.
  absl::StatusOr<KeyOrder> MatchKeys(const Keys& keys);

 private:
  // Returns the slot that has the index of `name`, or else the empty slot for it.
  int32_t& FindSlot(std::string_view name, const void* hash_secret);
  absl::StatusOr<KeyOrder> LookUpNames(const Keys& keys);

  const Keys& first_keys_;
  std::vector<int32_t> identity_;
  // A hash table of indices into `first_keys_`. It is empty until a batch has another order.
  std::vector<int32_t> slots_;
  std::vector<std::vector<int32_t>> permutations_;
  // Keyed by the address of the first name, which the copies of a `Keys` share.
  absl::flat_hash_map<const std::string*, KeyOrder> orders_;
};

}  // namespace sparseprep
