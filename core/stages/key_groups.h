// Helpers for the stages that treat aligned keys together.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/cpu/id_filter.h"
#include "core/stages/compile_context.h"

namespace sparseprep {

// Returns `groups`, followed by a group of one for every other key.
KeyGroups AddUngroupedKeys(KeyGroups groups, size_t key_count);

// Returns the groups that lose positions if a stage removes ids from `keys`. Since that stage reads
// their ids, `extract` can then fuse no later stage for them.
std::vector<RemovalGroup> PlanRemoval(std::span<const int32_t> keys, CompileContext& context);

}  // namespace sparseprep
