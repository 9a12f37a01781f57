// The outputs of `unique`. They are written last, because a `partition` moves the kept ids.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/column.h"
#include "core/base/execution_context.h"
#include "core/rows/outputs.h"
#include "core/rows/row_map.h"

namespace sparseprep {

struct UniqueIds {
  // Consecutive ids of one key, as they entered `unique`.
  struct Segment {
    // For each id, `base_index + code_map[code]` is the index of the kept id among all ids of the
    // map, in key order. A null `code_map` is the identity.
    std::span<const int32_t> codes;
    const int32_t* code_map;
    int64_t base_index;
    // The index of the segment's first element in the reverse indices.
    int64_t output_offset;
  };

  // The map owns the memory of all spans.
  std::vector<Segment> segments;
  std::span<const int32_t> original_lengths;
  // The total size of the segments.
  int64_t id_count = 0;
};

// Returns the size of the tensors that WriteReverseIndices adds, or 0 if `map` has no `unique_ids`.
int64_t GetReverseIndicesBytes(const RowMap& map);

// Sets `result.reverse_indices` and `result.original_lengths`. `permutation` has the output index
// of each id of `map`, or is null for the identity. No address is computed from its contents.
void WriteReverseIndices(const RowMap& map, Column permutation, const OutputFormat& format,
                         const ExecutionContext& context, Result& result);

}  // namespace sparseprep
