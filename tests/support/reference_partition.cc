// The reference implementation of partition, which also builds the output.

#include <algorithm>
#include <numeric>
#include <set>

#include "tests/support/reference_stages.h"

namespace sparseprep::test {
namespace {

// Describes how one key is split across shards.
struct KeyLayout {
  // The shards that the key is placed on, in the order of its blocks.
  std::vector<int64_t> shards;
  std::optional<int64_t> table_rows;
  std::vector<int64_t> boundaries;
  int64_t block_count = 0;
};

std::vector<int64_t> GetKeyShards(const Partition& stage, const std::string& key) {
  if (!stage.placement.contains(key)) {
    std::vector<int64_t> all_shards(stage.shards);
    std::ranges::iota(all_shards, 0);
    return all_shards;
  }
  const std::vector<int64_t>& shards = stage.placement.at(key);
  const std::set distinct(shards.begin(), shards.end());
  Require(!shards.empty() && distinct.size() == shards.size(), "a key is on distinct shards");
  Require(*distinct.begin() >= 0 && *distinct.rbegin() < stage.shards,
          "a key's shards are in [0, shards)");
  return shards;
}

KeyLayout ComputeKeyLayout(const Plan& plan, const Partition& stage, const std::string& key) {
  KeyLayout layout{.shards = GetKeyShards(stage, key)};
  const int64_t shard_count = layout.block_count = std::ssize(layout.shards);
  if (plan.tables.contains(key)) layout.table_rows = plan.tables.at(key);
  if (stage.total_blocks.contains(key)) {
    layout.block_count = stage.total_blocks.at(key);
    Require(layout.block_count > 0 && layout.block_count % shard_count == 0,
            "total_blocks is a positive multiple of the shard count");
  }
  if (stage.boundaries.contains(key)) {
    const std::vector<int64_t>& boundaries = layout.boundaries = stage.boundaries.at(key);
    Require(!stage.total_blocks.contains(key), "a key has boundaries or total_blocks");
    Require(std::ssize(boundaries) == shard_count + 1, "boundaries have shards + 1 entries");
    Require(boundaries[0] == 0 && std::ranges::is_sorted(boundaries), "boundaries ascend from 0");
    Require(boundaries.back() == layout.table_rows.value_or(boundaries.back()),
            "the last boundary equals the table's row count");
    Require(boundaries.back() >= 1, "a table has a row");
    layout.table_rows = boundaries.back();
  }
  const bool is_whole = shard_count == 1 && !stage.total_blocks.contains(key);
  Require(layout.table_rows || stage.by == Partition::By::kModulo || is_whole,
          "partitioning by block requires a table");
  return layout;
}

struct ShardAssignment {
  Int128 shard;
  Int128 id;
};

ShardAssignment AssignByModulo(Int128 id, Int128 shard_count) {
  const Int128 shard = (id % shard_count + shard_count) % shard_count;
  return {shard, (id - shard) / shard_count};
}

ShardAssignment AssignByBoundaries(Int128 id, const std::vector<int64_t>& boundaries) {
  if (id >= boundaries.back()) return AssignByModulo(id, boundaries.size() - 1);
  const auto first = std::upper_bound(boundaries.begin(), boundaries.end(), id) - 1;
  return {first - boundaries.begin(), id - *first};
}

ShardAssignment AssignByBlocks(Int128 id, Int128 table_rows, Int128 block_count,
                               Int128 shard_count) {
  const Int128 block_rows = (table_rows + block_count - 1) / block_count;
  const Int128 blocks_per_shard = block_count / shard_count;
  const Int128 shard_rows = block_rows * blocks_per_shard;
  if (id < block_rows * block_count) return {id / shard_rows, id % shard_rows};
  return {id % block_count / blocks_per_shard, id / block_count};
}

ShardAssignment AssignShard(Int128 id, IdType type, const Partition& stage,
                            const KeyLayout& layout) {
  const int64_t shard_count = std::ssize(layout.shards);
  if (stage.by == Partition::By::kModulo) return AssignByModulo(id, shard_count);
  if (!layout.table_rows) return {0, id};
  const bool narrow = type == IdType::kInt32;
  const uint64_t bits = narrow ? static_cast<uint32_t>(id) : static_cast<uint64_t>(id);
  const ShardAssignment assignment =
      layout.boundaries.empty()
          ? AssignByBlocks(bits, *layout.table_rows, layout.block_count, shard_count)
          : AssignByBoundaries(bits, layout.boundaries);
  return {assignment.shard,
          narrow ? static_cast<int32_t>(assignment.id) : static_cast<int64_t>(assignment.id)};
}

void CheckOptions(const Rows& batch, const Partition& stage) {
  Require(stage.shards >= 1, "there is at least one shard");
  size_t block_option_count = 0;
  size_t placement_count = 0;
  size_t listed_key_count = 0;
  for (const KeyRows& feature : batch.features) {
    listed_key_count += std::ranges::contains(stage.keep_ids_keys, feature.key);
    listed_key_count += std::ranges::contains(stage.data_parallel, feature.key);
    block_option_count +=
        stage.boundaries.count(feature.key) + stage.total_blocks.count(feature.key);
    placement_count += stage.placement.count(feature.key);
  }
  Require(placement_count == stage.placement.size(), "options name only keys of the batch");
  Require(listed_key_count == stage.keep_ids_keys.size() + stage.data_parallel.size(),
          "options name only keys of the batch");
  Require(block_option_count == stage.boundaries.size() + stage.total_blocks.size(),
          "options name only keys of the batch");
  Require(block_option_count == 0 || stage.by == Partition::By::kBlock,
          "modulo accepts no block options");
}

void CheckIds(const Rows& batch, const Plan& plan, const Partition& stage) {
  std::vector<std::string> locations;
  for (const KeyRows& feature : batch.features) {
    const KeyLayout layout = ComputeKeyLayout(plan, stage, feature.key);
    if (!layout.table_rows || stage.out_of_range == Partition::OutOfRange::kSpread) continue;
    FindOutOfRangeIds(feature, *layout.table_rows, locations);
  }
  RequireNoErrors(locations, "ids are in the range of their tables");
}

// An id that has been assigned to a shard, with its position in its row and its input index.
struct OutputEntry {
  Item item;
  int64_t position = 0;
  int64_t input_index = 0;
};

struct ShardRows {
  std::vector<int32_t> keys;
  std::vector<int32_t> ids_per_key;
  std::vector<int64_t> lengths;
  std::vector<OutputEntry> entries;
};

std::vector<ShardRows> PartitionRows(const Rows& batch, const Plan& plan, const Partition& stage) {
  CheckOptions(batch, stage);
  CheckIds(batch, plan, stage);
  std::vector<ShardRows> shards(stage.shards);
  int64_t input_index = 0;
  for (size_t key = 0; key < batch.features.size(); ++key) {
    const KeyLayout layout = ComputeKeyLayout(plan, stage, batch.features[key].key);
    const bool keep_ids =
        stage.keep_ids || std::ranges::contains(stage.keep_ids_keys, batch.features[key].key);
    for (const int64_t shard : layout.shards) {
      shards[shard].keys.push_back(key);
      shards[shard].ids_per_key.push_back(0);
    }
    for (const Row& row : batch.features[key].rows) {
      for (const int64_t shard : layout.shards) shards[shard].lengths.push_back(0);
      int64_t position = 0;
      for (const Item& item : row.items) {
        const ShardAssignment assignment =
            AssignShard(batch.features[key].InterpretId(item.id), batch.id_type, stage, layout);
        const int64_t id = keep_ids ? item.id : static_cast<int64_t>(assignment.id);
        ShardRows& shard = shards[layout.shards.at(assignment.shard)];
        ++shard.lengths.back();
        ++shard.ids_per_key.back();
        shard.entries.push_back({{id, item.weight_bits}, position++, input_index++});
      }
    }
  }
  return shards;
}

Tensors ConcatenateShards(const std::vector<ShardRows>& shards, bool weighted,
                          const Partition& stage) {
  Tensors tensors;
  size_t id_count = 0;
  for (const ShardRows& shard : shards) id_count += shard.entries.size();
  if (weighted) tensors.weight_bits.emplace();
  if (stage.positions) tensors.positions.emplace();
  if (stage.permutation) tensors.permutation.emplace(id_count);
  for (const ShardRows& shard : shards) {
    tensors.rows_per_shard.push_back(std::ssize(shard.lengths));
    tensors.ids_per_shard.push_back(std::ssize(shard.entries));
    tensors.lengths.append_range(shard.lengths);
    for (const OutputEntry& entry : shard.entries) {
      if (stage.permutation) (*tensors.permutation)[entry.input_index] = std::ssize(tensors.values);
      if (stage.positions) tensors.positions->push_back(entry.position);
      if (weighted) tensors.weight_bits->push_back(entry.item.weight_bits);
      tensors.values.push_back(entry.item.id);
    }
  }
  return tensors;
}

double ComputeImbalance(const ReferenceOutput& output, const Partition& stage) {
  std::vector<int64_t> ids_per_shard;
  auto id_count = output.ids_per_key.begin();
  for (const std::vector<int32_t>& keys : output.shard_keys) {
    ids_per_shard.push_back(0);
    for (const int32_t key : keys) {
      if (!std::ranges::contains(stage.data_parallel, output.keys[key])) {
        ids_per_shard.back() += *id_count;
      }
      ++id_count;
    }
  }
  const double total_id_count = std::accumulate(ids_per_shard.begin(), ids_per_shard.end(), 0.0);
  return total_id_count == 0
             ? 1
             : std::ranges::max(ids_per_shard) / (total_id_count / ids_per_shard.size());
}

void AddShardMetadata(const std::vector<ShardRows>& shards, ReferenceOutput& output) {
  for (const ShardRows& shard : shards) {
    output.shard_keys.push_back(shard.keys);
    for (const int32_t id_count : shard.ids_per_key) output.ids_per_key.push_back(id_count);
    std::vector<int32_t>& offsets = output.offsets;
    offsets.push_back(0);
    for (const int64_t length : shard.lengths) offsets.push_back(offsets.back() + length);
  }
}

void AddReverseIndices(const State& state, const std::vector<ShardRows>& shards,
                       ReferenceOutput& output) {
  const std::vector<int64_t> permutation =
      *ConcatenateShards(shards, /*weighted=*/false, {.permutation = true}).permutation;
  output.reverse_indices.emplace();
  for (const int64_t index : *state.kept_indices) {
    output.reverse_indices->push_back(permutation[index]);
  }
  output.original_lengths = state.original_lengths;
}

ReferenceOutput BuildOutput(const State& state, const Plan& plan, const Partition& stage) {
  const Rows& batch = state.batch;
  const std::vector<ShardRows> shards = PartitionRows(batch, plan, stage);
  ReferenceOutput output{.id_type = batch.id_type,
                         .batch_size = batch.sample_count,
                         .ranks = batch.ranks,
                         .tensors = ConcatenateShards(shards, batch.weighted, stage),
                         .has_placement = !stage.placement.empty(),
                         .health = state.health};
  AddShardMetadata(shards, output);
  const auto join = [&](std::vector<int32_t> KeyRows::* field) {
    std::vector<int32_t> joined;
    for (const KeyRows& feature : batch.features) {
      joined.append_range(feature.*field);
    }
    return joined;
  };
  for (const KeyRows& feature : batch.features) {
    if (feature.is_unsigned) output.unsigned_keys.push_back(output.keys.size());
    output.keys.push_back(feature.key);
    output.health.keys.emplace_back(feature.health).ids = CountIds(feature);
  }
  if (state.kept_indices) AddReverseIndices(state, shards, output);
  if (batch.has_strides) output.strides = join(&KeyRows::strides);
  if (batch.has_inverse_indices) output.inverse_indices = join(&KeyRows::inverse_indices);
  return output;
}

}  // namespace

ReferenceOutput FinishPlan(const State& state, const Plan& plan) {
  // A modulo partition into one shard, with no tables to check, leaves the batch unchanged.
  if (state.partition == nullptr) return BuildOutput(state, {}, {.by = Partition::By::kModulo});
  ReferenceOutput output = BuildOutput(state, plan, *state.partition);
  output.health.shard_imbalance = ComputeImbalance(output, *state.partition);
  return output;
}

}  // namespace sparseprep::test
