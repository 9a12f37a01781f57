#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "grpcpp/channel.h"
#include "grpcpp/support/byte_buffer.h"
#include "service/client/deadline.h"
#include "service/codec/wire/rope.h"

namespace sparseprep {

struct UnaryResult {
  grpc::Status status;
  grpc::ByteBuffer reply;
  // The retry delay that an overloaded server sent.
  std::optional<std::chrono::milliseconds> pushback;
  // The value of the reject-reason trailer, or empty.
  std::string reject_reason;
  // Whether gRPC had not ended the call at its deadline, because a write to the server is blocked.
  bool abandoned = false;
};

// Sends one request, and returns by `deadline` even if the connection is blocked. gRPC may
// reference the slices of `request` for longer. With `defer_request`, it sends the request only
// after the server has admitted the call by sending its initial metadata.
UnaryResult RunUnaryCall(const std::shared_ptr<grpc::Channel>& channel, const std::string& method,
                         const Rope& request, bool defer_request, const Deadline& deadline);

}  // namespace sparseprep
