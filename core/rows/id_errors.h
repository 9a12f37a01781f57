#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "core/base/located_error.h"
#include "core/rows/key_output.h"
#include "core/rows/row_map.h"

namespace sparseprep {

// Records that the rows of every key came from batches of `row_counts` rows, for a map whose chunks
// are not those batches.
void RecordInputRowCounts(std::span<const int64_t> row_counts, RowMap& map, Allocator& allocator);

// Prepends the batch, key and row in the request. `row` is a physical row index, counted across all
// chunks of `key`.
absl::Status PrependRowLocation(const absl::Status& failure, const RowMap& map, size_t key,
                                int64_t row);

// Returns the error for an id with its top bit set, in a key that is unsigned in only some batches.
absl::Status MakeMixedSignError(BatchLabel batch, std::string_view key, int64_t row, int64_t id,
                                bool is_unsigned);

// Rescans `key_output` for its first out-of-range id, and returns an error with the id and its
// batch and row in the request. Kernels report only that such an id exists, which keeps them fast.
absl::Status MakeIdOutOfRangeError(const RowMap& map, const KeyOutput& key_output);

// Returns the error for two passes that disagree because another process modified the ids.
absl::Status MakeIdsChangedError(const RowMap& map, size_t key);

}  // namespace sparseprep
