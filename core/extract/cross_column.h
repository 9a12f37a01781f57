#pragma once

#include <cstdint>
#include <string_view>

#include "core/extract/feature_column.h"

namespace sparseprep {

// The maximum number of columns that a cross reads, including those of the crosses within it.
inline constexpr int64_t kMaxCrossInputs = 32;

// Loads the inputs, and checks the number of combinations against the output limit.
absl::StatusOr<FeatureColumnPointer> LoadCross(const FeaturePlan& plan, std::string_view key,
                                               const TableContext& context);

}  // namespace sparseprep
