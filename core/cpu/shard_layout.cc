#include "core/cpu/shard_layout.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/simd/rows.h"

namespace sparseprep {
namespace {

LengthColumn GetLengthColumn(const Result& result) {
  if (result.narrow_lengths) return result.narrow_lengths->data();
  return result.batch.lengths.data();
}

// Calls `visit(key, shard, id_count)` for each shard of each key that `is_selected` accepts.
template <class Predicate, class Visit>
void CountIdsOnShards(std::span<const KeyOutput> key_outputs, const Result& result,
                      Predicate is_selected, Visit visit) {
  if (std::ranges::none_of(key_outputs, is_selected)) return;
  std::vector<LengthColumn> next_lengths;
  next_lengths.reserve(result.shards.size());
  LengthColumn lengths = GetLengthColumn(result);
  for (const Shard& shard : result.shards) {
    next_lengths.push_back(lengths);
    lengths += shard.rows;
  }
  for (const KeyOutput& key_output : key_outputs) {
    const int64_t row_count = key_output.extent.row_count;
    for (const int32_t shard : key_output.shards) {
      if (is_selected(key_output)) {
        visit(key_output.key, shard, SumLengths(next_lengths[shard], row_count));
      }
      next_lengths[shard] += row_count;
    }
  }
}

}  // namespace

void ListShardKeys(std::span<const KeyOutput> key_outputs, Result& result) {
  std::vector<std::vector<int32_t>> keys(result.shards.size());
  for (const KeyOutput& key_output : key_outputs) {
    for (const int32_t shard : key_output.shards) {
      keys[shard].push_back(static_cast<int32_t>(key_output.key));
    }
  }
  for (size_t shard = 0; shard < keys.size(); ++shard) {
    result.shards[shard].keys.emplace(std::move(keys[shard]));
  }
}

void WriteOffsets(std::span<const KeyOutput> key_outputs, const ThreadPool& threads,
                  Allocator& allocator, Result& result) {
  const std::vector<Shard>& shards = result.shards;
  const auto key_count = [&](const Shard& shard) {
    return shard.keys ? shard.keys->size() : key_outputs.size();
  };
  std::vector<int64_t> first_rows(shards.size() + 1);
  std::vector<int64_t> first_keys(shards.size() + 1);
  for (size_t i = 0; i < shards.size(); ++i) {
    first_rows[i + 1] = first_rows[i] + shards[i].rows;
    first_keys[i + 1] = first_keys[i] + key_count(shards[i]);
  }

  Buffer<int32_t> offsets(allocator, first_rows.back() + shards.size());
  Buffer<int32_t> ids_per_key(allocator, first_keys.back());
  threads.Run(first_rows.back(), shards.size(), [&](size_t i) {
    const Shard& shard = shards[i];
    int32_t* offset = offsets.data() + first_rows[i] + i;
    WriteRowStarts(GetLengthColumn(result) + first_rows[i], shard.rows, 0, offset);
    offset[shard.rows] = static_cast<int32_t>(shard.ids);
    for (size_t key = 0; key < key_count(shard); ++key) {
      const int64_t row_count = key_outputs[shard.keys ? (*shard.keys)[key] : key].extent.row_count;
      ids_per_key[first_keys[i] + key] =
          static_cast<int32_t>(int64_t{offset[row_count]} - offset[0]);
      offset += row_count;
    }
  });
  result.offsets = std::move(offsets).Finish();
  result.ids_per_key = std::move(ids_per_key).Finish();
}

std::vector<KeyHealth> CollectKeyHealth(const RowMap& map, std::span<const KeyOutput> key_outputs,
                                        const Result& result) {
  std::vector<KeyHealth> keys;
  keys.reserve(key_outputs.size());
  for (const KeyOutput& key_output : key_outputs) {
    keys.push_back(map.rows[key_output.key].health);
    keys.back().ids = key_output.extent.id_count;
    if (key_output.plan->DropsIds()) keys.back().ids_dropped += std::exchange(keys.back().ids, 0);
  }
  CountIdsOnShards(
      key_outputs, result, [](const KeyOutput& key_output) { return key_output.plan->DropsIds(); },
      [&](size_t key, int32_t /*shard*/, int64_t id_count) {
        keys[key].ids += id_count;
        keys[key].ids_dropped -= id_count;
      });
  return keys;
}

double ComputeImbalance(std::span<const KeyOutput> key_outputs, const Result& result) {
  std::vector<int64_t> id_counts;
  id_counts.reserve(result.shards.size());
  for (const Shard& shard : result.shards) id_counts.push_back(shard.ids);
  CountIdsOnShards(
      key_outputs, result,
      [](const KeyOutput& key_output) { return key_output.plan->data_parallel; },
      [&](size_t /*key*/, int32_t shard, int64_t id_count) { id_counts[shard] -= id_count; });
  const int64_t total = std::reduce(id_counts.begin(), id_counts.end());
  if (total == 0) return 1;
  return static_cast<double>(std::ranges::max(id_counts)) * static_cast<double>(id_counts.size()) /
         static_cast<double>(total);
}

}  // namespace sparseprep
