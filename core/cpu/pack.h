#pragma once

#include <memory>
#include <span>

#include "core/base/execution_context.h"
#include "core/rows/row_map.h"
#include "sparseprep/batch.h"

namespace sparseprep {

// With many tiny batches, a chunk per batch and key would be larger than the ids that it describes,
// and reading the chunks key by key would miss the cache at each one. This function therefore
// merges such batches eagerly, reading them in memory order.
//
// Returns null unless the batches are tiny, have fixed batch sizes, have the same types and the
// same keys in any order, and have valid lengths. The row map then handles them, and reports any
// error.
std::shared_ptr<const Batch> PackTinyBatches(std::span<const Batch> batches,
                                             const ExecutionContext& context);

// Records `batches` as the origin of the packed batch's `map`, so that errors name the original
// batch.
void RecordPackedOrigin(std::span<const Batch> batches, RowMap& map, Allocator& allocator);

}  // namespace sparseprep
