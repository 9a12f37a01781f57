#pragma once

#include <cstdint>

#include "core/columns/array_view.h"
#include "core/columns/byte_budget.h"
#include "core/simd/string_tile.h"

namespace sparseprep {

inline bool IsString(ArrowType type) {
  return type.kind == ArrowType::Kind::kBinary || type.kind == ArrowType::Kind::kBinaryView ||
         type.kind == ArrowType::Kind::kFixedBinary;
}

// Fills `tile` with at most kTileSize `elements` of a plain array of strings, and returns their
// count. It stops at a string that is outside its buffer or exceeds `budget`. `tile` must be new,
// and may be packed afterwards.
int64_t LocateStrings(const ArrayView& view, Selection elements, ByteBudget& budget,
                      StringTile& tile);

// Calls `visit(i, string)` for each located string, and returns how many calls returned true.
template <class Visit>
int64_t ForEachString(const ArrayView& view, Selection elements, ByteBudget& budget, Visit visit) {
  StringTile tile;
  const int64_t count = LocateStrings(view, elements, budget, tile);
  UnpackStrings(count, tile);
  int64_t i = 0;
  while (i < count && visit(i, tile[i])) ++i;
  return i;
}

}  // namespace sparseprep
