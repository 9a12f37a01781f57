#pragma once

#include <cstdint>

#include "core/base/column.h"
#include "sparseprep/allocator.h"

namespace sparseprep {

// Assigns each distinct one of `count` codes a dictionary index, in order of first occurrence, and
// returns the number of distinct codes. Writes each item's dictionary index to
// `dictionary_indices`, and the first item with each dictionary index to `first_indices`. Both must
// have capacity for all items.
int32_t DictionaryEncode(Column codes, int32_t count, int32_t* dictionary_indices,
                         int32_t* first_indices, Allocator& allocator);

}  // namespace sparseprep
