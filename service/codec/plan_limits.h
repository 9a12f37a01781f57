#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "service/codec/limits.h"

namespace sparseprep {

// The limit on the inputs of all crosses in a plan.
inline constexpr int64_t kMaxPlanCrossInputs = 4 * kMaxKeys;

// The limit on crosses inside crosses. A deeper one would have more inputs than the engine accepts.
inline constexpr int kMaxCrossDepth = 32;

// A stage or feature of a few wire bytes can take hundreds when parsed, so this checks their counts
// and names before parsing. It leaves malformed bytes for the parser to report.
absl::Status CheckPlanLimits(const std::string& plan_fields, const RequestLimits& limits);

}  // namespace sparseprep
