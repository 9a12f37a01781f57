#pragma once

#include <span>
#include <vector>

#include "core/base/execution_context.h"
#include "core/cpu/id_filter.h"

namespace sparseprep::cuda {

// The GPU implementation of FilterGroups in core/cpu/id_filter.h. The filtered ids also stay on the
// device, so the results must live until the end of the run.
std::vector<FilteredGroup> FilterGroups(const RowMap& map, std::span<const RemovalGroup> groups,
                                        const IdFilter& filter, Session& session);

}  // namespace sparseprep::cuda
