#pragma once

#include "absl/status/statusor.h"
#include "sparseprep/allocator.h"
#include "sparseprep/table.h"

namespace sparseprep {

// TrimTable for one chunk of a column. The result's offset is 0.
absl::StatusOr<ColumnChunk> TrimChunk(const ColumnChunk& chunk, Allocator& allocator);

}  // namespace sparseprep
