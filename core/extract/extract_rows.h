#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "core/base/execution_context.h"
#include "core/extract/extract_plan.h"
#include "core/rows/row_map.h"
#include "sparseprep/table.h"

namespace sparseprep {

// Converts at least one table to a map of a fixed batch, which owns its ids. `names` are the column
// names that `plan` was compiled for. Unknown tokens are counted only with `key_health`.
//
// Each key's chunks are followed by capacity for one more, which `merge` may use for padding.
absl::StatusOr<RowMap> ExtractRows(const ExtractPlan& plan, const Keys& names,
                                   std::span<const Table> tables, bool key_health,
                                   const ExecutionContext& context);

}  // namespace sparseprep
