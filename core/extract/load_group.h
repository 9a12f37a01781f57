#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "core/extract/group_task.h"

namespace sparseprep {

// Loads the columns of each key of `group` into `keys[key]`, and checks that their rows, and those
// of their weights, have equal lengths.
absl::Status LoadGroup(const ExtractPlan& plan, std::span<const int32_t> group,
                       const TableContext& context, std::span<LoadedKey> keys);

}  // namespace sparseprep
