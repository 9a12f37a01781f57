#pragma once

#include "core/base/execution_context.h"
#include "core/cpu/id_groups.h"
#include "core/rows/row_map.h"

namespace sparseprep {

// Keeps the first occurrence of each id in each group of `input`, and sets `map.unique_ids`. Each
// group's keys must be in ascending order, and have one logical row per sample. Each of them then
// has one chunk.
void KeepUniqueIds(const IdGroups& input, EncodedIdGroups encoded, RowMap& map,
                   const ExecutionContext& context);

}  // namespace sparseprep
