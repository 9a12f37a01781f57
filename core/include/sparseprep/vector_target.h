#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace sparseprep {

// Returns the instruction sets that both this build and this CPU support, fastest first.
std::vector<std::string> VectorTargets();

// Returns the instruction set in use: the fastest, unless UseVectorTarget selected another.
std::string ActiveVectorTarget();

// Switches the whole process to one of VectorTargets(), for tests and benchmarks. No engine may be
// running.
absl::Status UseVectorTarget(std::string_view name);

}  // namespace sparseprep
