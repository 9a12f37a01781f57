#pragma once

#include "absl/status/statusor.h"
#include "service/client/channel.h"
#include "service/codec/request_encoder.h"
#include "sparseprep/client.h"

namespace sparseprep {

class SharedInput;

// The state of one Client::Process call, shared by all its attempts.
struct Call {
  // Makes one attempt. Tensors are serialized in the messages, unless `segments` and
  // `result_segment` provide shared memory for them.
  absl::StatusOr<Reply> Send(Channel& channel, const RequestSegments* segments = nullptr,
                             SharedInput* result_segment = nullptr);

  // Makes later attempts list the keys in every batch.
  void RepeatKeys();

  Allocator& allocator;
  RequestParts parts;
  bool narrow_ids;
  int plan_revision;
  const Deadline& deadline;
  // The encoded request with inline tensors, cached for the next attempt.
  Rope inline_request;
};

}  // namespace sparseprep
