#pragma once

#include "absl/status/statusor.h"
#include "core/base/execution_context.h"
#include "core/ir/output_plan.h"
#include "core/rows/row_map.h"
#include "sparseprep/engine.h"

namespace sparseprep {

// Applies `plan` to the rows of `map` and writes the result, except its strides and inverse
// indices.
absl::StatusOr<Result> MaterializeResult(const RowMap& map, const OutputPlan& plan,
                                         const RunOptions& options,
                                         const ExecutionContext& context);

}  // namespace sparseprep
