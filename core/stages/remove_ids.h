#pragma once

#include <span>

#include "absl/status/status.h"
#include "core/base/execution_context.h"
#include "core/cpu/id_filter.h"
#include "core/rows/row_map.h"

namespace sparseprep {

// Removes the positions that `filter` selects, and counts them as dropped. It copies only the
// groups that drop one.
absl::Status RemoveIds(RowMap& map, std::span<const RemovalGroup> groups, const IdFilter& filter,
                       const ExecutionContext& context);

}  // namespace sparseprep
