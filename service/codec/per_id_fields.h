#pragma once

#include <algorithm>
#include <array>

#include "sparseprep/result.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {

// Returns the ProcessResponse field number of `output`, or 0 if it has none.
constexpr int FindFieldNumber(const PerIdOutput& output) {
  if (output.name == "positions") return v1::ProcessResponse::kPositionsFieldNumber;
  if (output.name == "permutation") return v1::ProcessResponse::kPermutationFieldNumber;
  return 0;
}

// The field number of each entry of kPerIdOutputs, in the same order.
inline constexpr auto kPerIdFieldNumbers = [] {
  std::array<int, kPerIdOutputCount> field_numbers{};
  std::ranges::transform(kPerIdOutputs, field_numbers.begin(), FindFieldNumber);
  return field_numbers;
}();

static_assert(!std::ranges::contains(kPerIdFieldNumbers, 0),
              "Add the new per-id output to ProcessResponse and to FindFieldNumber.");

}  // namespace sparseprep
