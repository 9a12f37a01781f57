#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "service/codec/tensor/tensor_format.h"
#include "service/codec/wire/rope.h"
#include "sparseprep/allocator.h"
#include "sparseprep/result.h"

namespace sparseprep {

class SharedOutput;

// The `ProcessResponse.plan_revision` of this release. When a plan gains an option, increment this
// and return the new value for that option from ComputePlanRevision.
inline constexpr int kPlanRevision = 2;

struct StageTime {
  std::string_view stage;
  double seconds;
};

// Serializes a ProcessResponse, which references the result's large raw tensors without copying. If
// `shared` is not null, the large tensors that fit are written there instead.
absl::StatusOr<Rope> EncodeReply(const Result& result, std::span<const StageTime> timings,
                                 TensorFormat format, Allocator& allocator,
                                 SharedOutput* shared = nullptr);

// Serializes a ProcessResponse that has only `timings` and `health`.
std::string EncodeReplyStats(std::span<const StageTime> timings, const Health& health);

}  // namespace sparseprep
