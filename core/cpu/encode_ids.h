#pragma once

#include <cstdint>
#include <vector>

#include "core/base/column.h"
#include "core/base/execution_context.h"

namespace sparseprep {

struct IdEncoding {
  int32_t distinct_count = 0;
  // The ids form ranges of this size; the last may be shorter. The first range has final codes.
  int64_t range_size = INT32_MAX;
  // Each later range has codes of its own. Element i maps those of range i + 1 to final codes.
  std::vector<Buffer<int32_t>> code_maps;
};

// Dictionary-encodes `count` ids, with the outputs of DictionaryEncode, except that `codes` may
// need `code_maps`. The threads share a large input. If the ids change during the call, the codes
// are still in range and `first_indices` still ascends.
IdEncoding EncodeIds(Column ids, int32_t count, int32_t* codes, int32_t* first_indices,
                     const ExecutionContext& context);

}  // namespace sparseprep
