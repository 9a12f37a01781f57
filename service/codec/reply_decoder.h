#pragma once

#include "absl/status/statusor.h"
#include "service/codec/wire/rope.h"
#include "sparseprep/allocator.h"
#include "sparseprep/client.h"

namespace sparseprep {

class SharedInput;

struct ReplyDecoderOptions {
  // Whether int64 ids may be stored in 32 bits instead of 64.
  bool narrow_ids = false;
  // The segment that contains shared tensors. The result references them without copying.
  SharedInput* shared = nullptr;
  // If the reply has these keys, the result shares them instead of allocating strings.
  Keys expected_keys;
  // DecodeReply fails with UNIMPLEMENTED if the reply's `plan_revision` is lower than this. See
  // ComputePlanRevision.
  int min_plan_revision = 0;
};

// Decodes a ProcessResponse, and checks that its shards and tensors agree in size. The result does
// not point into `reply`.
absl::StatusOr<Reply> DecodeReply(const Rope& reply, Allocator& allocator,
                                  const ReplyDecoderOptions& options = {});

}  // namespace sparseprep
