#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "sparseprep/batch.h"
#include "sparseprep/plan.h"
#include "sparseprep/program.h"
#include "sparseprep/result.h"

namespace sparseprep::bench {

// A request, bound to the engine or the client that processes it.
struct Job {
  Plan plan;
  Program program;
  std::vector<Batch> batches;
  std::function<absl::StatusOr<Result>(const Job&)> run;
  Result retained_result;
};

// Exceeds the output of every generated shape, and of every workload at ten times its batch size.
inline constexpr int64_t kMaxOutputBytes = int64_t{4} << 30;

// Returns `status.ok()`. Stores an error for this thread's next call of GetLastError.
bool RecordStatus(const absl::Status& status);

}  // namespace sparseprep::bench
