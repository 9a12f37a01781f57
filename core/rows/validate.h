#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "core/base/key_index.h"
#include "core/rows/row_map.h"
#include "sparseprep/allocator.h"

namespace sparseprep {

// Checks each of one or more batches, and its consistency with the first, and returns a map of the
// input rows with the keys in the order of `index`. It reads no ids: MaterializeResult checks them
// as it copies.
//
// Set `defer_inverse_check` if the plan only concatenates inverse indices and never dereferences
// them. WriteVariableBatchTensors then checks those of multiple batches as it copies them.
//
// Each key's chunks are followed by capacity for one more, which `merge` may use for padding.
absl::StatusOr<RowMap> ValidateBatches(std::span<const Batch> batches, const KeyIndex& index,
                                       bool defer_inverse_check, Allocator& allocator);

}  // namespace sparseprep
