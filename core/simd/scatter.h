#pragma once

#include <cstdint>
#include <span>

#include "core/base/column.h"
#include "core/simd/renumbering.h"

namespace sparseprep {

// The input of ScatterToShards: a tile of ids, and the shard index of each.
struct ScatterTile {
  Column ids;
  ShardColumn shards;
  // At most kTileSize, if `renumbering` changes the ids or `fits_int32` is true.
  int64_t count;
  Renumbering renumbering;
  // Whether every renumbered id fits in an int32_t, which allows faster kernels.
  bool fits_int32 = false;
  // If not null, each id's weight is written to `output_weights` at the id's output index.
  const int32_t* weights = nullptr;
  int32_t* output_weights = nullptr;
};

// Writes each renumbered id to `out` at its shard's cursor, and increments that cursor. Records
// each id's output index in `output_indices`, which may be null if count <= kTileSize.
void ScatterToShards(const ScatterTile& tile, std::span<int32_t> cursors, int32_t* output_indices,
                     MutableColumn out);

// Sets out[output_indices[i]] = values[i]. The columns may have different widths.
void Scatter(Column values, const int32_t* output_indices, int64_t count, MutableColumn out);

}  // namespace sparseprep
