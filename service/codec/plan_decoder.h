#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "service/codec/limits.h"
#include "service/codec/program_source.h"
#include "sparseprep/plan.h"
#include "sparseprep/program.h"

namespace sparseprep {

absl::StatusOr<Plan> DecodePlan(const std::string& plan_fields, const RequestLimits& limits = {});

// Parses the plan and the keys in `source`, and compiles the plan for those keys.
absl::StatusOr<Program> CompileProgram(const ProgramSource& source,
                                       const RequestLimits& limits = {});

}  // namespace sparseprep
