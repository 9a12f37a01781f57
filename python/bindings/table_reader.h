// Views the columns of Python's tables. Every function here needs the GIL.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "python/bindings/python_api.h"
#include "sparseprep/table.h"

namespace sparseprep {

// Python owns it, so its Arrow arrays are released on a thread that holds the GIL.
struct ImportedTable {
  // Keeps alive the NumPy arrays that buffers without an owner view.
  nb::object numpy_arrays;
  Table table;
};

// Consumes the ArrowArrayStream in `capsule`, whose arrays are structs of columns.
absl::StatusOr<ImportedTable> ImportStream(nb::handle capsule,
                                           const std::optional<std::vector<std::string>>& names);

// Consumes the ArrowSchema and the ArrowArray of a record batch.
absl::StatusOr<ImportedTable> ImportBatch(nb::handle schema_capsule, nb::handle array_capsule);

// Each of `columns` is a one-dimensional NumPy array of numbers, or a capsule with an
// ArrowArrayStream of that column's chunks.
absl::StatusOr<ImportedTable> ImportColumns(std::vector<std::string> names, const nb::list& columns,
                                            int64_t row_count);

// Makes the integers of the columns at `column_indices`, or of their lists, indices into the first
// column of `entries`, which must be an Arrow array. Other threads must not have `imported` yet.
void AttachDictionary(ImportedTable& imported, const nb::list& column_indices,
                      const ImportedTable& entries);

}  // namespace sparseprep
