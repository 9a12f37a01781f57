// Each check returns RESOURCE_EXHAUSTED if a size exceeds its limit, and allocates no tensor.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "core/base/execution_context.h"
#include "core/ir/output_plan.h"
#include "core/rows/key_output.h"
#include "core/rows/row_map.h"

namespace sparseprep {

// Returns the size of one id at the width of its id type, plus its weight if there is one.
int64_t GetBytesPerId(const RowMap& map);

// Checks `count` against kMaxElements.
absl::Status CheckElementCount(int64_t count, const char* tensor_name);
// Checks `bytes` against `context.max_output_bytes`.
absl::Status CheckOutputBytes(int64_t bytes, const ExecutionContext& context);

// Returns the limit that CheckIntermediateBytes applies.
int64_t GetMaxIntermediateBytes(int64_t max_output_bytes);

// Checks the total memory that row stages have added to the map. A plan may repeat a stage, so a
// check of each stage alone is not enough.
absl::Status CheckIntermediateBytes(int64_t bytes, const ExecutionContext& context);

// Checks the size of the inverse indices for all keys of `map`.
absl::Status CheckInverseIndicesSize(const RowMap& map, const ExecutionContext& context);

// Checks the size of the result that MaterializeResult would produce.
absl::Status CheckOutputSize(const RowMap& map, std::span<const KeyOutput> key_outputs,
                             const OutputPlan& plan, bool offsets, const ExecutionContext& context);

}  // namespace sparseprep
