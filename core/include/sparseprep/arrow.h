// Makes a Table from the data of any library that implements Arrow's C data interface.
//
//   ArrowArrayStream stream;
//   ARROW_RETURN_NOT_OK(arrow::ExportRecordBatchReader(reader, &stream));
//   absl::StatusOr<Table> table = ImportArrowStream(&stream, ListRequiredColumns(extract));
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sparseprep/table.h"

struct ArrowArray;
struct ArrowArrayStream;
struct ArrowSchema;

namespace sparseprep {

// Reads a stream of record batches to its end. The table has those of `columns` that exist, in the
// stream's order; by default, all. It views the batches' buffers, and the batches are released, on
// any thread, when the last of those views is destroyed.
//
// Takes ownership of `stream`, even on failure. Returns INVALID_ARGUMENT if the stream fails or is
// not of record batches, or if two of the selected columns have the same name.
absl::StatusOr<Table> ImportArrowStream(
    ArrowArrayStream* stream,
    const std::optional<std::vector<std::string>>& columns = std::nullopt);

// ImportArrowStream for one record batch. Takes ownership of `schema` and `batch`.
absl::StatusOr<Table> ImportArrowBatch(
    ArrowSchema* schema, ArrowArray* batch,
    const std::optional<std::vector<std::string>>& columns = std::nullopt);

}  // namespace sparseprep
