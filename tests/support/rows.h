// The reference implementation's representation of a batch.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sparseprep/batch.h"
#include "tests/support/logical_table.h"
#include "tests/support/reference.h"

namespace sparseprep::test {

struct Item {
  int64_t id = 0;
  uint32_t weight_bits = 0;

  auto operator<=>(const Item&) const = default;
};

struct Row {
  std::vector<Item> items;
  // The row's location in the request: its batch, and its index within its key.
  int64_t batch = 0;
  int64_t index = 0;
};

struct KeyRows {
  std::string key;
  std::vector<Row> rows;
  std::vector<int32_t> strides;
  std::vector<int32_t> inverse_indices;
  // The key's name in the request, if `select` has renamed it.
  std::optional<std::string> request_key;
  // The index of the key's group in `Plan::aligned`.
  std::optional<size_t> aligned_group;
  bool is_unsigned = false;
  // Whether the key has any id in the request, and any whose top bit is set.
  bool has_input_ids = false;
  bool has_top_bit = false;
  KeyHealth health;

  // Returns the number that the bit pattern `id` represents in this key.
  Int128 InterpretId(int64_t id) const {
    return is_unsigned ? Int128{static_cast<uint64_t>(id)} : Int128{id};
  }
};

struct Rows {
  std::vector<KeyRows> features;
  IdType id_type = IdType::kInt64;
  int64_t sample_count = 0;
  int64_t ranks = 1;
  bool weighted = false;
  bool has_strides = false;
  bool has_inverse_indices = false;

  bool is_variable() const { return has_strides || has_inverse_indices; }
};

// These functions throw ExpectedError if a rule is violated.
void Require(bool condition, const char* rule);
void RequireNoErrors(std::vector<std::string> locations, const char* rule);
Rows ReadRows(const Batch& batch, int64_t batch_index);
KeyRows& FindKey(Rows& batch, const std::string& key);

// Returns the keys of `batch` that are aligned with `feature`, including `feature`.
std::vector<KeyRows*> GetAlignedKeys(Rows& batch, KeyRows& feature);
std::vector<std::string> GetKeys(const Rows& batch);
int64_t CountIds(const KeyRows& feature);

// Formats the location of an invalid element as the engine's error messages do:
// `batch 1, key "ad", row 3: id 12`.
std::string FormatLocation(int64_t batch, const std::string& key, const char* unit, int64_t index,
                           const char* field, Int128 value);

}  // namespace sparseprep::test
