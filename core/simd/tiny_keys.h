// Kernels for requests with many keys of few ids each.
#pragma once

#include <cstdint>
#include <span>

#include "core/base/column.h"
#include "core/ir/shard_rule.h"

namespace sparseprep {

// The results of ConvertToModuloIds must be below this limit, so that they are exact in doubles.
inline constexpr int64_t kModuloIdLimit = int64_t{1} << 52;

// Writes `local_id * shard_count + shard` for each id, which a modulo rule assigns the same shard
// and shard-local id as `rule` does. `rule` must be a block or boundaries rule, and the results
// must fit in `out`. Returns false, leaving `out` invalid, if an id is outside the rule's table.
bool ConvertToModuloIds(const ShardRule& rule, Column ids, int64_t count, MutableColumn out);

// The entry of `limits` for a key that accepts any id.
inline constexpr int64_t kNoIdLimit = 0;

// Checks a fixed batch, in which each key has `row_count` lengths, in one pass. Returns true only
// if no length is negative, the lengths add up to `id_count`, and the ids of each key k are in [0,
// limits[k]). It may also return false for a valid batch with huge rows.
bool CheckLengthsAndIds(const int32_t* lengths, int64_t row_count, Column ids, int64_t id_count,
                        std::span<const int64_t> limits);

}  // namespace sparseprep
