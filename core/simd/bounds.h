// Kernels for ids that are outside their table. Each returns the number of such ids.
#pragma once

#include <cstdint>

#include "core/base/column.h"
#include "core/ir/id_rule.h"

namespace sparseprep {

int64_t CountOutOfBounds(const BoundsRule& bounds, Column ids, int64_t count);

// Copies `ids` to `out`, which has the same width, and replaces each out-of-bounds id with 0.
int64_t ZeroOutOfBounds(const BoundsRule& bounds, Column ids, int64_t count, MutableColumn out);

// Copies the in-bounds ids to `out`, which has the same width as `ids`. Writes the indices of the
// other ids to `dropped_indices`, which must have capacity for `count` elements.
int64_t DropOutOfBounds(const BoundsRule& bounds, Column ids, int64_t count, MutableColumn out,
                        uint16_t* dropped_indices);

}  // namespace sparseprep
