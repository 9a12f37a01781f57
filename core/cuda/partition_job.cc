#include "core/cuda/partition_job.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "core/cuda/key_rules.h"
#include "core/cuda/upload_rows.h"

namespace sparseprep::cuda {
namespace {

// Smaller tiles would spend more on their setup, and larger ones would leave warps idle.
constexpr int32_t kMinTileCost = 1024;
// A tile writes its lengths in one run for each shard, so it should have enough rows to fill a
// 32-byte memory sector.
constexpr int32_t kMinRowsPerTile = 8;

int32_t CountShards(const KeyOutput& key_output) {
  return static_cast<int32_t>(key_output.shards.size());
}

bool HasRows(const KeyOutput& key_output) { return key_output.extent.row_count > 0; }

// Sets the job's method, whether it drops ids, and the costs of its tiling.
void ChooseMethod(std::span<const KeyOutput> key_outputs, bool has_masks, PartitionJob& job) {
  int32_t min_shard_count = INT32_MAX;
  int32_t max_shard_count = 1;
  for (const KeyOutput& key_output : key_outputs | std::views::filter(HasRows)) {
    job.may_drop_ids |= has_masks || key_output.plan->DropsIds();
    min_shard_count = std::min(min_shard_count, CountShards(key_output));
    max_shard_count = std::max(max_shard_count, CountShards(key_output));
  }
  if (max_shard_count > Tiling::kMaxShardCount) {
    job.method = PartitionMethod::kSort;
  } else {
    job.method = max_shard_count > 1 || job.may_drop_ids ? PartitionMethod::kTiles
                                                         : PartitionMethod::kGather;
  }
  job.tiling = {.tile_cost = std::clamp(kMinRowsPerTile * max_shard_count, kMinTileCost,
                                        Tiling::kMaxTileCost),
                .min_row_cost = Tiling::GetRowCost(min_shard_count),
                .max_row_cost = Tiling::GetRowCost(max_shard_count)};
}

// Returns the index of each key's first tile, followed by the total, and stages those of the
// chunks.
std::vector<int32_t> StageTiles(std::span<const KeyOutput> key_outputs, Session& session,
                                Tiling& tiling) {
  std::vector<int32_t> key_starts = {0};
  std::vector<int32_t> chunk_starts = {0};
  for (const KeyOutput& key_output : key_outputs) {
    const int64_t row_cost = Tiling::GetRowCost(CountShards(key_output));
    for (const RowChunk& chunk : key_output.chunks) {
      if (chunk.logical_row_count() == 0) continue;
      const int64_t cost = chunk.logical_id_count + chunk.logical_row_count() * row_cost;
      const int64_t end = chunk_starts.back() + (cost - 1) / tiling.tile_cost + 1;
      CheckDeviceCount(end + 1, "tile count");
      chunk_starts.push_back(static_cast<int32_t>(end));
    }
    key_starts.push_back(chunk_starts.back());
  }
  tiling.first_tiles = session.Stage(chunk_starts);
  tiling.tile_count = chunk_starts.back();
  return key_starts;
}

// An offset into the result's lengths, into its ids, and into the tiles' counters.
struct ShardOffsets {
  int64_t row = 0;
  int64_t id = 0;
  int64_t counter = 0;
};

// Sets the counts of `shards`. Returns each shard's start offsets, followed by the totals.
std::vector<ShardOffsets> ComputeShardOffsets(std::span<const KeyOutput> key_outputs,
                                              std::span<const int32_t> first_tiles,
                                              std::span<Shard> shards) {
  std::vector<ShardOffsets> starts(shards.size() + 1);
  for (const auto& [key, key_output] : std::views::enumerate(key_outputs)) {
    if (!HasRows(key_output)) continue;
    for (const int32_t shard : key_output.shards) {
      shards[shard].rows += key_output.extent.row_count;
      starts[shard + 1].counter += first_tiles[key + 1] - first_tiles[key];
    }
    shards[key_output.shards.front()].ids += key_output.extent.id_count;
  }
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    starts[shard + 1].row = starts[shard].row + shards[shard].rows;
    starts[shard + 1].id = starts[shard].id + shards[shard].ids;
    starts[shard + 1].counter += starts[shard].counter;
  }
  return starts;
}

void StageCounterEnds(std::span<const ShardOffsets> starts, Session& session, Tiling& tiling) {
  CheckDeviceCount(starts.back().counter, "counter count");
  std::vector<int32_t> ends;
  ends.reserve(starts.size());
  for (const ShardOffsets& end : starts.subspan(1))
    ends.push_back(static_cast<int32_t>(end.counter));
  tiling.counter_ends = session.Stage(ends);
  tiling.counter_count = ends.back();
}

}  // namespace

StagedPartitionJob StagePartitionJob(std::span<const KeyOutput> key_outputs,
                                     std::span<const uint8_t* const> keep_masks, IdType id_type,
                                     bool with_weights, std::span<Shard> shards, Session& session) {
  constexpr KernelStatus kInitialStatus{.first_rejected_key = KernelStatus::kNoKey};
  PartitionJob job{.id_type = id_type,
                   .shard_count = static_cast<int32_t>(shards.size()),
                   .status = session.Stage(&kInitialStatus),
                   .shard_ends = session.Allocate<int32_t>(std::ssize(shards))};
  ChooseMethod(key_outputs, !keep_masks.empty(), job);
  const std::vector<int32_t> first_tiles = StageTiles(key_outputs, session, job.tiling);
  std::vector<ShardOffsets> next = ComputeShardOffsets(key_outputs, first_tiles, shards);
  CheckDeviceCount(next.back().row, "length count");
  job.length_count = static_cast<int32_t>(next.back().row);
  if (job.method == PartitionMethod::kTiles) StageCounterEnds(next, session, job.tiling);

  RowUploader uploader(session, with_weights);
  std::vector<KeyRules> keys(key_outputs.size());
  std::vector<Destination> destinations;
  for (const auto& [key, key_output] : std::views::enumerate(key_outputs)) {
    if (!HasRows(key_output)) continue;
    destinations.clear();
    for (const int32_t shard : key_output.shards) {
      destinations.push_back(
          {.shard = shard,
           .row_offset = static_cast<int32_t>(next[shard].row - uploader.row_count()),
           .counter_offset = static_cast<int32_t>(next[shard].counter - first_tiles[key])});
      next[shard].row += key_output.extent.row_count;
      next[shard].counter += first_tiles[key + 1] - first_tiles[key];
    }
    KeyRules& rules = keys[key] = StageRules(*key_output.plan, session);
    rules.destinations = session.Stage(destinations);
    rules.shard_count = CountShards(key_output);
    int64_t& next_id = next[key_output.shards.front()].id;
    rules.id_offset = static_cast<int32_t>(next_id - uploader.id_count());
    next_id += key_output.extent.id_count;
    if (!keep_masks.empty()) {
      rules.keep_mask = keep_masks[key];
      rules.first_id = uploader.id_count();
    }
    for (const RowChunk& chunk : key_output.chunks) {
      uploader.AddHostChunk(chunk, static_cast<int32_t>(key));
    }
  }
  job.rows = uploader.Finish();
  job.keys = session.Stage(keys);
  return {.job = job, .has_wide_ids = uploader.has_wide_ids()};
}

}  // namespace sparseprep::cuda
