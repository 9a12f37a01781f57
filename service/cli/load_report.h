#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "service/cli/load_run.h"

namespace sparseprep {

std::string FormatTextSummary(const LoadStatistics& statistics);
absl::StatusOr<std::string> FormatJsonSummary(const LoadStatistics& statistics);

}  // namespace sparseprep
