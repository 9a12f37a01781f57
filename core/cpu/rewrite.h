#pragma once

#include <span>
#include <utility>

#include "absl/status/status.h"
#include "core/base/execution_context.h"
#include "core/ir/output_plan.h"
#include "core/rows/row_map.h"

namespace sparseprep {

// Applies `plans` to the physical rows of `keys` immediately, for a stage that needs the
// transformed ids before the result is materialized. Each key then has one chunk, which points to
// the copy. Row indices do not change. The plans must not reject ids.
absl::Status RewriteKeys(RowMap& map, std::span<const size_t> keys, std::span<const KeyPlan> plans,
                         const ExecutionContext& context);

// Moves the hashes of `plan` to a plan for RewriteKeys.
inline KeyPlan TakePendingHashes(KeyPlan& plan) {
  return {.hashes = std::exchange(plan.hashes, {}), .max_id = plan.max_id};
}

// Returns the size of the inverse indices that JoinChunks allocates. Padding can make them far
// larger than the request.
int64_t GetJoinedIndicesBytes(std::span<const RowChunk> chunks, const RowMap& map);

// Returns one chunk that replaces `old_chunks`, with the same physical and logical rows. They start
// at `lengths`, and at `first_id` in `source`. Call ComputeExpandedRowOffsets afterwards.
RowChunk JoinChunks(std::span<const RowChunk> old_chunks, const Source& source,
                    const int32_t* lengths, int32_t first_id, RowMap& map, Allocator& allocator);

}  // namespace sparseprep
