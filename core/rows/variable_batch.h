#pragma once

#include "absl/status/status.h"
#include "core/base/execution_context.h"
#include "core/rows/row_map.h"
#include "sparseprep/batch.h"

namespace sparseprep {

// Checks that every inverse index is a row of its key. The error names the batch, key and sample.
absl::Status CheckInverseIndices(const RowMap& map);

// Sets the strides and inverse indices of `batch`. It shares those of `map` if they are up to date,
// and otherwise computes them from the chunks. `map.is_variable_batch` must be true.
absl::Status WriteVariableBatchTensors(const RowMap& map, const ExecutionContext& context,
                                       Batch& batch);

}  // namespace sparseprep
