// Kernels over masks, which have a byte for each element: 1 to keep it, or 0.
#pragma once

#include <cstdint>

#include "core/base/column.h"
#include "core/ir/id_rule.h"

namespace sparseprep {

// Returns the number of kept elements.
int64_t CountMask(const uint8_t* mask, int64_t count);

// Writes the indices of the kept elements, and returns their count. It may write `count` indices.
int64_t ListKeptIndices(const uint8_t* mask, int64_t count, int64_t* indices);

// Writes the number of kept elements of each of the consecutive rows that have `lengths`.
void CountMaskByRow(const uint8_t* mask, const int32_t* lengths, int64_t row_count,
                    int32_t* kept_lengths);

void ClearEqualIds(Column ids, int64_t count, int64_t removed_id, uint8_t* mask);
void ClearOutOfBoundsIds(Column ids, int64_t count, const BoundsRule& bounds, uint8_t* mask);

inline constexpr int64_t kCompressPadding = 16;

// Copies the kept values to `out`, and returns their count. It may write up to kCompressPadding
// more elements.
int64_t CompressByMask(Column values, const uint8_t* mask, int64_t count, MutableColumn out);

}  // namespace sparseprep
