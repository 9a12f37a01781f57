#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/base/execution_context.h"
#include "core/cpu/partitioner.h"
#include "core/rows/key_output.h"

namespace sparseprep {

// Hashing and partitioning commute with `expand`. For a key that repeats a few long rows many
// times, this class hashes and partitions only the physical rows, which leaves a *slice* of each
// row on every shard. It replaces the key's KeyOutput with one per shard, which only expands that
// shard's slices.
class Replicator {
 public:
  Replicator(std::span<const KeyOutput> key_outputs, const PartitionOptions& options,
             const OutputFormat& format, const ExecutionContext& context);
  Replicator(const Replicator&) = delete;
  Replicator& operator=(const Replicator&) = delete;

  // These produce the same result as the constructor's `key_outputs`, and point into this object.
  std::span<const KeyOutput> key_outputs() const { return key_outputs_; }

 private:
  bool ComputeSlices(std::span<const KeyOutput> selected, const PartitionOptions& options,
                     const ExecutionContext& context);
  void ReplaceKeyOutputs(std::span<const KeyOutput> selected, const ExecutionContext& context);
  void MapChunksToSlices(int64_t first_row, std::span<RowChunk> chunks) const;

  std::span<const KeyOutput> key_outputs_;
  std::vector<KeyOutput> replacements_;

  std::optional<Result> slices_;
  Source source_;
  Buffer<int32_t> starts_;
  Buffer<RowChunk> chunks_;
};

}  // namespace sparseprep
