// In this file, a slice is the ids of one physical row that belong to one shard.
#include "core/cpu/replicate.h"

#include <algorithm>
#include <iterator>

#include "core/base/thread_pool.h"
#include "core/simd/rows.h"

namespace sparseprep {
namespace {

const KeyPlan kIdentityPlan;

// The approximate memory that the partitioner uses for each KeyOutput.
constexpr int64_t kBytesPerKeyOutput = 400;

// Rough costs: of hashing and partitioning each id, and of copying the slices of each shard.
constexpr int64_t kCyclesPerHash = 3;
constexpr int64_t kPartitionCyclesPerId = 5;
constexpr int64_t kCyclesPerSlice = 7;
constexpr int64_t kCyclesPerChunk = 100;
constexpr int64_t kCyclesPerShard = 300;

// Expansion must multiply the ids and rows by this factor, which keeps the slices small relative to
// the result.
constexpr int64_t kMinExpansionFactor = 3;

bool ShouldReplicate(const KeyOutput& key_output) {
  const int64_t hash_cost = kCyclesPerHash * std::ssize(key_output.plan->hashes);
  const int64_t cost_per_id =
      key_output.plan->shard_rule ? kPartitionCyclesPerId + hash_cost : hash_cost;
  if (cost_per_id == 0 || std::ranges::none_of(key_output.chunks, &RowChunk::expanded)) {
    return false;
  }
  const Extent physical = ComputePhysicalExtent(key_output.chunks);
  const Extent logical = key_output.extent;
  if (physical.id_count * kMinExpansionFactor > logical.id_count ||
      physical.row_count * kMinExpansionFactor > logical.row_count) {
    return false;
  }
  // The bookkeeping may take at most one byte for each output id.
  const int64_t overhead_bytes =
      std::ssize(key_output.chunks) * sizeof(RowChunk) + kBytesPerKeyOutput;
  if (overhead_bytes * std::ssize(key_output.shards) > logical.id_count) return false;
  const int64_t cost_per_shard = kCyclesPerSlice * logical.row_count +
                                 kCyclesPerChunk * std::ssize(key_output.chunks) + kCyclesPerShard;
  return cost_per_shard * std::ssize(key_output.shards) <
         cost_per_id * (logical.id_count - physical.id_count);
}

}  // namespace

Replicator::Replicator(std::span<const KeyOutput> key_outputs, const PartitionOptions& options,
                       const OutputFormat& format, const ExecutionContext& context)
    : key_outputs_(key_outputs) {
  // Per-id outputs depend on an id's index before partitioning, which a slice does not record.
  if (format.per_id_outputs.any()) return;
  std::vector<KeyOutput> selected;
  std::ranges::copy_if(key_outputs, std::back_inserter(selected), ShouldReplicate);
  if (!selected.empty() && ComputeSlices(selected, options, context)) {
    ReplaceKeyOutputs(selected, context);
  }
}

// Returns false if an id is outside its table. Whether that is an error, and how many times it is
// counted, depends on the samples that use its row, so the regular path must handle it.
bool Replicator::ComputeSlices(std::span<const KeyOutput> selected, const PartitionOptions& options,
                               const ExecutionContext& context) {
  Result& slices = slices_.emplace();
  if (PartitionPhysicalIds(selected, options, context, slices) != nullptr ||
      slices.health.ids_dropped + slices.health.ids_zeroed > 0) {
    slices_.reset();
    return false;
  }
  const Array<int32_t>& lengths = slices.batch.lengths;
  source_ = MakeSource(slices.batch, 0);
  starts_ = Buffer<int32_t>(context.allocator, lengths.size() + 1);
  WriteRowStarts(lengths.data(), std::ssize(lengths), 0, starts_.data());
  starts_[lengths.size()] = static_cast<int32_t>(source_.id_count);
  return true;
}

void Replicator::ReplaceKeyOutputs(std::span<const KeyOutput> selected,
                                   const ExecutionContext& context) {
  size_t chunk_count = 0;
  for (const KeyOutput& key_output : selected) {
    chunk_count += key_output.chunks.size() * key_output.shards.size();
  }
  chunks_ = Buffer<RowChunk>(context.allocator, chunk_count);

  // The index of each shard's next row in `slices_`.
  std::vector<int64_t> next_rows = {0};
  for (const Shard& shard : slices_->shards) next_rows.push_back(next_rows.back() + shard.rows);

  struct ShardChunks {
    size_t key_output_index;
    int64_t first_row;
    std::span<RowChunk> chunks;
  };
  std::vector<ShardChunks> shard_chunks;
  RowChunk* next_chunk = chunks_.data();
  int64_t total_row_count = 0;
  for (const KeyOutput& key_output : key_outputs_) {
    if (selected.empty() || selected.front().key != key_output.key) {
      replacements_.push_back(key_output);
      continue;
    }
    selected = selected.subspan(1);
    const int64_t physical_row_count = ComputePhysicalExtent(key_output.chunks).row_count;
    for (const int32_t& shard : key_output.shards) {
      const std::span<RowChunk> chunks(next_chunk, key_output.chunks.size());
      next_chunk = std::ranges::copy(key_output.chunks, next_chunk).out;
      shard_chunks.push_back({.key_output_index = replacements_.size(),
                              .first_row = next_rows[shard],
                              .chunks = chunks});
      replacements_.push_back(
          {.key = key_output.key, .chunks = chunks, .plan = &kIdentityPlan, .shards = {&shard, 1}});
      next_rows[shard] += physical_row_count;
      total_row_count += key_output.extent.row_count;
    }
  }
  context.threads.Run(total_row_count, shard_chunks.size(), [&](size_t i) {
    MapChunksToSlices(shard_chunks[i].first_row, shard_chunks[i].chunks);
    replacements_[shard_chunks[i].key_output_index].extent =
        ComputeLogicalExtent(shard_chunks[i].chunks);
  });
  key_outputs_ = replacements_;
}

// Points `chunks` at the slices of their rows, which are consecutive and start at `first_row`.
void Replicator::MapChunksToSlices(int64_t first_row, std::span<RowChunk> chunks) const {
  for (RowChunk& chunk : chunks) {
    chunk.source = &source_;
    chunk.lengths = slices_->batch.lengths.data() + first_row;
    chunk.starts = starts_.data() + first_row;
    chunk.first_id = chunk.starts[0];
    chunk.physical_id_count = chunk.starts[chunk.physical_row_count] - chunk.first_id;
    chunk.uniform_length =
        chunk.physical_row_count <= 1 ? chunk.physical_id_count : RowChunk::kRagged;
    chunk.packed = true;
    chunk.logical_id_count = CountIds(chunk, 0, chunk.logical_row_count());
    first_row += chunk.physical_row_count;
  }
}

}  // namespace sparseprep
