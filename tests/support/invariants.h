#pragma once

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sparseprep/result.h"

namespace sparseprep::test {

// Returns the lengths of `result`, whichever width they are stored in.
inline Array<int32_t> WidenLengths(const Result& result) {
  if (!result.narrow_lengths) return result.batch.lengths;
  return Array<int32_t>(std::vector<int32_t>(std::from_range, *result.narrow_lengths));
}

// Checks a run that has no reference result: it must reject the request, or return tensors whose
// sizes agree. Describes the first violation, or returns an empty string if there is none.
inline std::string FindInvariantViolation(const absl::StatusOr<Result>& result) {
  if (!result.ok()) {
    const absl::Status& status = result.status();
    const bool rejected = absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status);
    return rejected && status.message() != "out of memory" ? "" : "got " + status.ToString();
  }
  const Batch& batch = result->batch;
  const Array<int32_t> lengths = WidenLengths(*result);
  if (std::ranges::any_of(lengths, [](int32_t length) { return length < 0; })) {
    return "a length is negative";
  }
  const size_t id_count = Size(batch.values);
  if (std::accumulate(lengths.begin(), lengths.end(), size_t{0}) != id_count) {
    return "the sum of the lengths is not the id count";
  }
  return batch.weights && batch.weights->size() != id_count ? "an id has no weight" : "";
}

}  // namespace sparseprep::test
