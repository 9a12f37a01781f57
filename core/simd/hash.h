#pragma once

#include <cstdint>
#include <variant>

#include "core/base/column.h"
#include "core/ir/id_rule.h"

namespace sparseprep {

// Returns whether a result of `rule` may exceed INT32_MAX.
inline bool HasWideResults(const HashRule& rule) {
  return std::visit(
      [](const auto& hash) { return hash.first_row + hash.row_count > uint64_t{1} << 31; }, rule);
}

// Hashes `count` ids into `buffer`, and returns a column that points to it. The column is 32-bit
// unless HasWideResults is true.
Column HashIds(const HashRule& rule, Column ids, int64_t count, int64_t* buffer);

}  // namespace sparseprep
