// The checks that trimming, encoding and decoding a table have in common.
#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "core/base/located_error.h"
#include "core/base/status.h"
#include "sparseprep/table.h"

namespace sparseprep {

// `depth` is 1 for a column's chunk.
inline absl::Status CheckColumnDepth(int depth) {
  if (depth <= kMaxColumnDepth) return absl::OkStatus();
  return MakeInvalidArgumentError("children and dictionaries are nested more than ",
                                  kMaxColumnDepth, " deep");
}

inline absl::Status CheckColumnCount(size_t column_count, const Keys& names) {
  if (column_count == names.size()) return absl::OkStatus();
  return MakeInvalidArgumentError("columns: there are ", column_count, "; expected ", names.size(),
                                  ", one for each name");
}

inline absl::Status PrependColumnName(const absl::Status& failure, const std::string& name) {
  return PrependLocation(failure, KeyLabel{name, "column"}, ": ");
}

}  // namespace sparseprep
