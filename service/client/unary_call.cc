#include "service/client/unary_call.h"

#include <system_error>
#include <thread>

#include "absl/strings/str_cat.h"
#include "grpcpp/generic/generic_stub.h"
#include "service/transport/byte_buffer.h"
#include "service/transport/metadata.h"

namespace sparseprep {
namespace {

using GrpcClock = std::chrono::system_clock;

// How long to wait for gRPC to end a call whose deadline has expired.
constexpr Seconds kCancellationTimeout{0.05};

// The objects that gRPC may access until the call's last event.
struct CallState {
  // With a queue for each call, the calling thread does the I/O, which avoids a context switch.
  grpc::CompletionQueue completions;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
  grpc::Status status;
  grpc::ByteBuffer reply;
  int pending_events = 0;
};

// Returns whether an event arrived within `timeout`.
bool PollEvent(CallState& call, Seconds timeout) {
  void* tag = nullptr;
  bool ok = false;  // The call's status has the details.
  if (call.completions.AsyncNext(&tag, &ok, GetTimeAfter<GrpcClock>(timeout)) !=
      grpc::CompletionQueue::GOT_EVENT) {
    return false;
  }
  --call.pending_events;
  return true;
}

// Returns false if some of the `event_count` events are still pending after `deadline`.
bool AwaitEvents(CallState& call, int event_count, const Deadline& deadline) {
  call.pending_events = event_count;
  const auto poll = [&](Seconds timeout) { return PollEvent(call, timeout); };
  while (call.pending_events > 0) {
    if (!deadline.Wait(poll) && !Deadline(kCancellationTimeout).Wait(poll)) return false;
  }
  return true;
}

bool SendImmediately(grpc::GenericStub stub, CallState& call, const std::string& method,
                     const grpc::ByteBuffer& request, const Deadline& deadline) {
  call.reader = stub.PrepareUnaryCall(&call.context, method, request, &call.completions);
  call.reader->StartCall();
  call.reader->Finish(&call.reply, &call.status, nullptr);
  return AwaitEvents(call, 1, deadline);
}

bool SendAfterAdmission(grpc::GenericStub stub, CallState& call, const std::string& method,
                        const grpc::ByteBuffer& request, const Deadline& deadline) {
  call.context.AddMetadata(kDeferredRequestKey, "1");
  call.stream = stub.PrepareCall(&call.context, method, &call.completions);
  call.stream->StartCall(nullptr);
  if (!AwaitEvents(call, 1, deadline)) return false;
  call.stream->ReadInitialMetadata(nullptr);
  if (!AwaitEvents(call, 1, deadline)) return false;
  call.stream->WriteLast(request, {}, nullptr);  // After a rejection this sends nothing.
  call.stream->Read(&call.reply, nullptr);
  call.stream->Finish(&call.status, nullptr);
  return AwaitEvents(call, 3, deadline);
}

// Frees the call once the server has resumed or the connection has closed.
void DeleteWhenComplete(CallState* call) {
  try {
    std::thread([call] {
      while (call->pending_events > 0) PollEvent(*call, Seconds::max());
      delete call;
    }).detach();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // Without a thread the call must leak, since gRPC still points to it.
  }
}

}  // namespace

UnaryResult RunUnaryCall(const std::shared_ptr<grpc::Channel>& channel, const std::string& method,
                         const Rope& request, bool defer_request, const Deadline& deadline) {
  auto call = std::make_unique<CallState>();
  call->context.set_deadline(GetTimeAfter<GrpcClock>(deadline.GetRemainingTime()));
  // Lets an overloaded server reject the request before reading it.
  call->context.AddMetadata(kRequestBytesKey, absl::StrCat(Size(request)));
  const auto send = defer_request ? SendAfterAdmission : SendImmediately;
  if (!send(grpc::GenericStub(channel), *call, method, ToByteBuffer(request), deadline)) {
    DeleteWhenComplete(call.release());
    return {.status = {grpc::DEADLINE_EXCEEDED, "the server is not reading from its connection"},
            .abandoned = true};
  }
  UnaryResult result{.status = call->status};
  result.reply.Swap(&call->reply);
  if (result.status.ok()) return result;
  const Metadata& trailers = call->context.GetServerTrailingMetadata();
  result.reject_reason = GetMetadataValue(trailers, kRejectReasonKey);
  if (const auto pushback = GetNonNegativeInteger(trailers, kPushbackKey)) {
    result.pushback = std::chrono::milliseconds(*pushback);
  }
  return result;
}

}  // namespace sparseprep
