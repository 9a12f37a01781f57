#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "service/codec/wire/rope.h"
#include "sparseprep/allocator.h"
#include "sparseprep/batch.h"
#include "sparseprep/table.h"

namespace sparseprep {

class SharedOutput;

struct RequestParts {
  // A serialized Plan.
  Array<char> plan;
  std::span<const Batch> batches;
  // They are sent whole, so call SelectColumns and TrimTable first.
  std::span<const Table> tables;
  bool offsets = false;
  bool key_health = false;
  // Whether every batch lists its keys, as a server below plan revision 2 requires.
  bool repeat_keys = false;
};

// Returns the lowest `ProcessResponse.plan_revision` that supports every field of `parts` other
// than the plan. ComputePlanRevision covers the plan.
int ComputeRequestRevision(const RequestParts& parts);

struct RequestSegments {
  // The request's large tensors are written here, as long as they fit.
  SharedOutput& input;
  std::string_view input_token;
  std::string_view output_token;
};

// Serializes a ProcessRequest that uses and accepts the narrowest encodings. Large arrays that are
// already in their wire format are referenced instead of copied, if they have an owner.
absl::StatusOr<Rope> EncodeRequest(const RequestParts& parts, Allocator& allocator,
                                   const RequestSegments* segments = nullptr);

}  // namespace sparseprep
