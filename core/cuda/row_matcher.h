#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/execution_context.h"
#include "core/rows/row_map.h"

namespace sparseprep::cuda {

// Returns, indexed by [group][sample], the first sample that has the same row in each of the
// group's keys. Every key must have one chunk, and be in exactly one group.
Array<int32_t> MatchSamples(const RowMap& map, std::span<const std::vector<int32_t>> groups,
                            Session& session);

}  // namespace sparseprep::cuda
