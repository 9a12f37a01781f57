// The partitioner's two passes over one task.
#pragma once

#include <cstdint>
#include <span>

#include "core/cpu/partitioner.h"
#include "core/cpu/tasks.h"
#include "core/rows/outputs.h"
#include "core/simd/rows.h"
#include "core/simd/shard_indices.h"

namespace sparseprep {

// A task, and the state that its two passes share.
struct PassJob : Task {
  // For each of the key's shards, the index in the result of the task's first row and of its next
  // id. Before the prefix sum, these are row counts and id counts.
  std::span<int32_t> first_rows;
  std::span<int32_t> cursors;
  // Each id's shard index. Storing them avoids computing them twice, and ensures that output
  // addresses do not depend on memory that a client can still change.
  MutableShardColumn shards;

  // The number of ids that `bounds` keeps, and the sum of that number over the preceding jobs.
  int64_t kept_id_count = 0;
  int64_t kept_id_offset = 0;
  // If the key has hashes and a shard rule, the ids after the hashes, so that each is hashed once.
  MutableColumn hashed_ids;
  // The row lengths after dropping ids. Set only if `bounds` can drop ids.
  Array<int32_t> lengths;
  // The number of ids that `bounds` dropped or zeroed.
  int64_t out_of_bounds_count = 0;
  ShardIndexStatus shard_index_status = ShardIndexStatus::kNarrow;
  // Whether the ids have been read once, by HasNarrowLengths or by the count pass.
  bool has_read_ids = false;
  bool failed = false;

  const KeyPlan& plan() const { return *key_output->plan; }
  // Whether the id count on each shard is unknown until the ids have been read.
  bool NeedsCountPass() const { return plan().shard_rule || plan().DropsIds(); }
};

// Returns whether each of the job's output lengths is at most kMaxNarrowLength. If that depends on
// the ids, it reads them, and the count pass reuses their shard indices.
bool HasNarrowLengths(PassJob& job, const PartitionOptions& options, Allocator& allocator);

// Both passes return false if the job rejects an id.

// Counts the job's ids on each shard. If the key has a shard rule, also writes the job's lengths.
bool RunCountPass(PassJob& job, const PartitionOptions& options, MutableLengthColumn lengths,
                  Allocator& allocator);

// Writes every id, with its weight and per-id outputs, to the result. If the key has no shard
// rule, also writes the job's lengths, unless `lengths` is null.
bool RunWritePass(PassJob& job, const PartitionOptions& options, MutableLengthColumn lengths,
                  const Outputs& out, Allocator& allocator);

}  // namespace sparseprep
