// The checks of a validated map that relate keys or batches to each other.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/rows/row_map.h"

namespace sparseprep {

// Checks that the keys of each group have equal lengths and inverse indices in every batch. Later
// stages keep that true of their physical rows.
absl::Status CheckAlignedKeys(const RowMap& map, std::span<const std::vector<int32_t>> groups);

// Checks that a key that is unsigned in only some batches has no id with its top bit set.
// It is signed if only its signed batches have ids. `is_unsigned` is indexed by [key][batch].
absl::Status ResolveMixedSigns(RowMap& map, const std::vector<bool>& is_unsigned);

}  // namespace sparseprep
