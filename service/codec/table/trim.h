// Reduces a table to the columns and bytes that a request needs.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "sparseprep/allocator.h"
#include "sparseprep/table.h"

namespace sparseprep {

// Returns `table` with only the columns that `names` lists, in the table's order. A name that the
// table lacks is ignored, because the engine reports it.
Table SelectColumns(const Table& table, std::span<const std::string> names);

// Returns a table that gives the same results as `table`, in time and with buffer sizes that are
// proportional to its rows, even if it is a slice of a much larger one. Buffers that need no change
// are views of `table`'s. A type that no feature takes keeps only its validity bitmap.
//
// Returns INVALID_ARGUMENT if a chunk's fields and buffer sizes are inconsistent. The message
// starts with `column "name": `. An invalid index or view stays invalid, for the engine to report.
absl::StatusOr<Table> TrimTable(const Table& table, Allocator& allocator);

// Replaces every buffer of a table that TrimTable returned with a copy, so that the memory of the
// original table may change.
void CopyBuffers(Table& table, Allocator& allocator);

}  // namespace sparseprep
