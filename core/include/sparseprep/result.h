#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "sparseprep/array.h"
#include "sparseprep/batch.h"
#include "sparseprep/plan.h"

namespace sparseprep {

// The row and id counts of one shard. In a result's tensors, its data follows the previous shard's.
struct Shard {
  int64_t rows = 0;
  int64_t ids = 0;
  // The shard's keys, as ascending indices into the result's keys. If unset, it has all keys.
  std::optional<Array<int32_t>> keys;
};

// Statistics about one key of the result.
struct KeyHealth {
  // The key's id count in the result.
  int64_t ids = 0;
  // The nulls, NaNs and empty strings that `extract` found.
  int64_t nulls = 0;
  // The values that are not in the key's vocabulary.
  int64_t unknown_tokens = 0;
  int64_t ids_dropped = 0;
  int64_t ids_truncated = 0;

  friend bool operator==(const KeyHealth&, const KeyHealth&) = default;
};

// Statistics that the stages collect about the data.
struct Health {
  int64_t ids_dropped = 0;
  int64_t ids_zeroed = 0;
  int64_t ids_truncated = 0;
  // The id count of all samples before the plan's last `dedup`, divided by the id count after it.
  std::optional<double> dedup_ratio;
  // The id count of the largest shard, divided by the mean. Set if the plan has `partition`.
  std::optional<double> shard_imbalance;
  // The id count of the keys of `unique` before it, divided by their id count after it.
  std::optional<double> unique_ratio;
  // One entry for each key of the result, if `RunOptions::key_health` is set.
  std::vector<KeyHealth> keys;
};

// One batch per shard (a single one without `partition`), concatenated. Tensors that no stage
// changed may share the input's memory.
struct Result {
  // `lengths`, `values` and `weights` contain the shards in order; the other fields describe all
  // keys, and apply to every shard. `batch_size` is always set.
  Batch batch;
  std::vector<Shard> shards;

  // The per-id outputs, each listed in kPerIdOutputs and set if the plan requests it. They have the
  // id type and storage width of `batch.values`.
  std::optional<Integers> positions;
  std::optional<Integers> permutation;

  // Set if `RunOptions::offsets` is. For each shard in order: the offsets of its rows into its own
  // ids, from 0 to its id count; and the id count of each of its keys.
  std::optional<Array<int32_t>> offsets;
  std::optional<Array<int32_t>> ids_per_key;

  Health health;

  // Set if the plan has `unique`. For each id of its keys as they entered it, the index in
  // `batch.values` of the id that was kept, with the id type and storage width of `batch.values`;
  // and the lengths of those keys as they entered it.
  std::optional<Integers> reverse_indices;
  std::optional<Array<int32_t>> original_lengths;

  // If `RunOptions::narrow_lengths` is set, this may hold the lengths. `batch.lengths` is then
  // empty.
  std::optional<Array<uint8_t>> narrow_lengths;
};

// An optional output tensor with one element per id.
struct PerIdOutput {
  std::string_view name;
  // The option that requests the output.
  bool Partition::* requested;
  std::optional<Integers> Result::* tensor;
};

// Code that treats all per-id outputs alike iterates over this list. Code that is specific to each
// output checks kPerIdOutputCount with a static_assert, so that omitting one is a compile error.
inline constexpr auto kPerIdOutputs = std::to_array<PerIdOutput>({
    {"positions", &Partition::positions, &Result::positions},
    {"permutation", &Partition::permutation, &Result::permutation},
});
inline constexpr size_t kPerIdOutputCount = kPerIdOutputs.size();

}  // namespace sparseprep
