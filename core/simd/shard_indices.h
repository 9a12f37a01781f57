// Kernels that apply a shard rule to ids.
#pragma once

#include <cstdint>

#include "core/base/column.h"
#include "core/ir/output_plan.h"
#include "sparseprep/batch.h"

namespace sparseprep {

// What is known of the ids so far. Combining two statuses gives the later enumerator.
enum class ShardIndexStatus {
  // All ids were below the rule's `narrow_limit`.
  kNarrow,
  // All ids were below the rule's `in_range_limit`.
  kInRange,
  // The ids were accepted, but may be outside the table.
  kAccepted,
  // The key rejects one of the ids.
  kRejected,
};

// Writes each id's shard index to `shards`. `key` must have a shard rule. `previous` is the status
// of the preceding tiles; returns the combined status of those tiles and this one.
ShardIndexStatus ComputeShardIndices(const KeyPlan& key, IdType id_type, ShardIndexStatus previous,
                                     Column ids, int64_t count, MutableShardColumn shards);

// Writes each id's shard-local id to `out`. It accepts any id, but Renumbering is faster.
void RenumberIds(const ShardRule& rule, IdType id_type, Column ids, int64_t count, int64_t* out);

}  // namespace sparseprep
