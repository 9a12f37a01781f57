// Compares the engine's results for a request before and after TrimTable.
#pragma once

#include "absl/status/status.h"
#include "tests/support/cases.h"

namespace sparseprep::test {

struct TrimComparison {
  absl::Status original_status;
  // The error of TrimTable, or else the status of the run.
  absl::Status trimmed_status;
  // Whether both runs succeeded, with different results.
  bool results_differ = false;
};

TrimComparison CompareWithTrimmed(const Request& request);

}  // namespace sparseprep::test
