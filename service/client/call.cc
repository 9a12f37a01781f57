#include "service/client/call.h"

#include <utility>

#include "core/base/status.h"
#include "service/codec/reply_decoder.h"

namespace sparseprep {
namespace {

Keys GetInputKeys(const RequestParts& parts) {
  if (!parts.batches.empty()) return parts.batches.front().keys;
  return parts.tables.empty() ? Keys() : parts.tables.front().names;
}

}  // namespace

absl::StatusOr<Reply> Call::Send(Channel& channel, const RequestSegments* segments,
                                 SharedInput* result_segment) {
  Rope shared_request;
  Rope& request = segments != nullptr ? shared_request : inline_request;
  if (request.empty()) {
    SP_ASSIGN_OR_RETURN(request, EncodeRequest(parts, allocator, segments));
  }
  const size_t request_bytes = Size(request);
  SP_ASSIGN_OR_RETURN(const Rope reply_message, channel.Call(kProcessMethod, request, deadline));
  // The result can then reuse the request's memory, which is still in the CPU cache.
  request.clear();

  absl::StatusOr<Reply> reply = DecodeReply(reply_message, allocator,
                                            {.narrow_ids = narrow_ids,
                                             .shared = result_segment,
                                             .expected_keys = GetInputKeys(parts),
                                             .min_plan_revision = plan_revision});
  if (absl::IsUnimplemented(reply.status())) {
    return PrependContext(reply.status(), "sparseprep at ", channel.address(), " ");
  }
  if (!reply.ok()) return channel.MakeMalformedReplyError(reply.status());
  reply->request_bytes = static_cast<int64_t>(request_bytes);
  reply->reply_bytes = static_cast<int64_t>(Size(reply_message));
  return reply;
}

void Call::RepeatKeys() {
  if (!std::exchange(parts.repeat_keys, true)) inline_request.clear();
}

}  // namespace sparseprep
