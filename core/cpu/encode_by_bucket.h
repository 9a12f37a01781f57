#pragma once

#include <cstdint>

#include "core/base/column.h"
#include "core/base/execution_context.h"

namespace sparseprep {

// Equivalent to DictionaryEncode on `count` ids, but parallel, and its tables stay in the cache
// even if most ids are distinct.
int32_t EncodeByBucket(Column ids, int32_t count, int32_t* codes, int32_t* first_indices,
                       const ExecutionContext& context);

}  // namespace sparseprep
