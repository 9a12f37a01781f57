#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "service/client/deadline.h"
#include "service/codec/wire/rope.h"
#include "sparseprep/client.h"

namespace grpc {
class Channel;
}

namespace google::protobuf {
class MessageLite;
}

namespace sparseprep {

inline constexpr char kProcessMethod[] = "/sparseprep.v1.Preprocessor/Process";
inline constexpr char kDescribeMethod[] = "/sparseprep.v1.Preprocessor/Describe";

class ReceiveMemory;

// The connections to every server that one address resolves to. It distributes unary calls among
// them round-robin. Its errors name the address, and are UNAVAILABLE if and only if a retry might
// succeed. Thread-safe.
class Channel {
 public:
  using Message = google::protobuf::MessageLite;
  using Factory = std::function<std::shared_ptr<grpc::Channel>()>;

  // Fails only if the files in `tls` are invalid. The channel connects at the first call.
  static absl::StatusOr<std::unique_ptr<Channel>> Open(const std::string& address,
                                                       const std::optional<ClientTls>& tls);

  Channel(std::string address, Factory create_channel);
  ~Channel();

  // Copies neither message. After a failed call, gRPC may still reference the slices of `request`.
  absl::StatusOr<Rope> Call(const std::string& method, const Rope& request,
                            const Deadline& deadline);

  absl::Status Call(const std::string& method, const Message& request, Message& reply,
                    const Deadline& deadline);

  // Waits up to `max_wait` for the connection state to change. Unlike a sleep, it lets gRPC
  // reconnect.
  void WaitForStateChange(Seconds max_wait, const Deadline& deadline);

  // Returns the INTERNAL error for a reply whose decoding failed with `cause`.
  absl::Status MakeMalformedReplyError(const absl::Status& cause) const;

  const std::string& address() const { return address_; }

  // Whether a server has ever responded to a call, even with a rejection.
  bool was_reached() const { return was_reached_; }

  // The retry delay that an overloaded server sent with the last failure, or 0.
  Seconds pushback() const { return pushback_; }

 private:
  using Clock = std::chrono::steady_clock;

  // Whether a request should be sent only after the server has admitted the call.
  bool ShouldDeferRequest(size_t request_bytes) const;

  // Converts gRPC's status to the one for the caller, and updates `was_reached_`.
  absl::Status ConvertError(const absl::Status& failure);

  const std::string address_;
  const Factory create_channel_;
  std::atomic<std::shared_ptr<grpc::Channel>> channel_;
  const std::unique_ptr<ReceiveMemory> receive_memory_;
  std::atomic<bool> was_reached_ = false;
  // Whether a call has timed out since the last one that succeeded.
  std::atomic<bool> is_stalled_ = false;
  std::atomic<Seconds> pushback_ = Seconds::zero();
  std::atomic<Clock::time_point> overloaded_until_ = Clock::time_point::min();
};

// Whether `status` is from a Channel::Call whose reject-reason trailer was `reason`.
bool HasRejectReason(const absl::Status& status, const char* reason);

}  // namespace sparseprep
