#include "service/client/channel.h"

#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "google/protobuf/message_lite.h"
#include "grpc/grpc.h"
#include "grpcpp/create_channel.h"
#include "service/client/receive_memory.h"
#include "service/client/unary_call.h"
#include "service/codec/status_details.h"
#include "service/codec/wire/wire_reader.h"
#include "service/transport/byte_buffer.h"
#include "service/transport/pem.h"
#include "service/transport/settings.h"

namespace sparseprep {
namespace {

// A rejection takes a round trip, during which the client sends much of the request in vain. So for
// this long after an overload rejection, a request that takes longer to send than a round trip is
// deferred until the server admits the call.
constexpr Seconds kOverloadPeriod{5};
constexpr size_t kMaxImmediateBytesWhileOverloaded = size_t{1} << 20;

// After a call times out, a request above this size is deferred until the server admits the call.
// A write to an unresponsive server could block, and retain a thread, a connection and the request.
constexpr size_t kMaxImmediateBytesWhileStalled = size_t{16} << 10;

// The status payload that contains the value of the reject-reason trailer.
constexpr char kRejectReasonPayloadUrl[] = "sparseprep/reject-reason-trailer";

grpc::ChannelArguments MakeChannelArguments() {
  grpc::ChannelArguments arguments;
  // The server sets the limits; gRPC's default is 4 MiB.
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kMaxFrameBytes);
  // The service is on its clients' network, so their HTTP proxy does not apply.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Connections are not shared, so that a new client does not inherit another client's backoff.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // The default backoff grows to two minutes, so calls would fail for that long after an outage.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Despite its name, this is the timeout of one connection attempt.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);
  // gRPC resolves the name again when a connection closes, but by default at most every 30 s.
  arguments.SetLoadBalancingPolicyName("round_robin");
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // Keepalive pings detect a host that fails without closing its connections. Later versions of
  // gRPC use ping_timeout_ms instead of the keepalive timeout.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
  arguments.SetInt("grpc.http2.ping_timeout_ms", kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return arguments;
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> MakeCredentials(
    const std::optional<ClientTls>& tls) {
  if (!tls) return grpc::InsecureChannelCredentials();
  if (tls->client_cert.empty() != tls->client_key.empty()) {
    return MakeInvalidArgumentError("mutual TLS needs both a client certificate and its key");
  }
  grpc::SslCredentialsOptions options;
  if (!tls->server_ca.empty()) {
    SP_ASSIGN_OR_RETURN(options.pem_root_certs, ReadCaCertificates({"server CA", tls->server_ca}));
  }
  if (!tls->client_cert.empty()) {
    SP_ASSIGN_OR_RETURN(
        const TlsIdentity identity,
        ReadTlsIdentity({"client certificate", tls->client_cert}, {"client key", tls->client_key}));
    options.pem_cert_chain = identity.certificate;
    options.pem_private_key = identity.key;
  }
  return grpc::SslCredentials(options);
}

bool MessageContains(const absl::Status& failure, const char* text) {
  return absl::StrContains(failure.message(), text);
}

// Whether the server stopped, crashed or cancelled the call to free memory. This client never
// cancels a call itself.
bool IsStreamAborted(const absl::Status& failure) {
  const bool may_be_reset = absl::IsInternal(failure) || absl::IsResourceExhausted(failure);
  return absl::IsCancelled(failure) || (may_be_reset && MessageContains(failure, "RST_STREAM")) ||
         (absl::IsUnknown(failure) && MessageContains(failure, "Stream removed"));
}

// gRPC reports every connection error as UNAVAILABLE, so only the message distinguishes them.
bool IsResolverError(const absl::Status& failure) {
  return MessageContains(failure, "DNS resolution failed") ||
         MessageContains(failure, "errors resolving") ||
         MessageContains(failure, "empty address list");
}

bool IsConnectError(const absl::Status& failure) {
  return absl::IsUnavailable(failure) &&
         (MessageContains(failure, "last error") || MessageContains(failure, "failed to connect") ||
          IsResolverError(failure));
}

// Returns null if TLS is not the cause.
const char* DescribeTlsError(const absl::Status& failure) {
  if (MessageContains(failure, "not in peer certificate") ||
      MessageContains(failure, "Hostname Verification")) {
    return "its certificate is for another name";
  }
  if (MessageContains(failure, "handshake failed")) {
    return "its certificate is untrusted or expired, or it does not use TLS";
  }
  return nullptr;
}

// Returns the root cause, without the context that gRPC prepends to it.
std::string DescribeConnectError(const absl::Status& failure) {
  if (MessageContains(failure, "Connection refused")) return "connection refused";
  if (MessageContains(failure, "No such file")) return "no such socket";
  if (IsResolverError(failure)) return "the name does not resolve";
  if (MessageContains(failure, "Socket closed") || MessageContains(failure, "reset")) {
    return "it closed the connection; it may need TLS, or a trusted client certificate";
  }
  const std::string text(failure.message());
  const size_t colon = text.rfind(": ");
  return colon == std::string::npos ? text : text.substr(colon + 2);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Channel>> Channel::Open(const std::string& address,
                                                       const std::optional<ClientTls>& tls) {
  // There is no matching grpc_shutdown: after a large message, it waits up to 10 s for a poller.
  grpc_init();
  SP_ASSIGN_OR_RETURN(const auto credentials, MakeCredentials(tls));
  grpc::ChannelArguments arguments = MakeChannelArguments();
  if (tls && !tls->server_name.empty()) arguments.SetSslTargetNameOverride(tls->server_name);
  return std::make_unique<Channel>(address, [address, credentials, arguments] {
    return grpc::CreateCustomChannel(address, credentials, arguments);
  });
}

Channel::Channel(std::string address, Factory create_channel)
    : address_(std::move(address)),
      create_channel_(std::move(create_channel)),
      channel_(create_channel_()),
      receive_memory_(std::make_unique<ReceiveMemory>()) {}

Channel::~Channel() = default;

absl::StatusOr<Rope> Channel::Call(const std::string& method, const Rope& request,
                                   const Deadline& deadline) {
  const std::shared_ptr<grpc::Channel> channel = channel_;

  const Seconds suspended_before = deadline.suspended_time();
  UnaryResult result =
      RunUnaryCall(channel, method, request, ShouldDeferRequest(Size(request)), deadline);
  if (result.status.ok()) {
    was_reached_ = true;
    is_stalled_ = false;
    if (!result.reply.Valid()) {
      return MakeMalformedReplyError(MakeInvalidArgumentError("it has no message"));
    }
    receive_memory_->Retain(result.reply);
    return TakeRope(result.reply);
  }

  // Later calls would queue behind the blocked write, and each would keep its request in memory.
  if (std::shared_ptr<grpc::Channel> blocked_channel = channel; result.abandoned) {
    channel_.compare_exchange_strong(blocked_channel, create_channel_());
  }
  pushback_ = result.pushback.value_or(std::chrono::milliseconds::zero());
  if (result.pushback) overloaded_until_ = GetTimeAfter<Clock>(kOverloadPeriod);
  // gRPC and Abseil use the same numeric status codes.
  const absl::Status failure(static_cast<absl::StatusCode>(result.status.error_code()),
                             result.status.error_message());
  // gRPC's deadline includes the time that this process was suspended.
  if (const Seconds suspended = deadline.suspended_time() - suspended_before;
      absl::IsDeadlineExceeded(failure) && suspended > Seconds::zero() &&
      deadline.GetRemainingTime() > Seconds::zero()) {
    return absl::UnavailableError(absl::StrFormat(
        "this process was suspended for %.1f s during a call to %s", suspended.count(), address_));
  }
  if (absl::IsDeadlineExceeded(failure)) is_stalled_ = true;
  absl::Status error =
      AddErrorLocation(ConvertError(failure), DecodeStatusDetails(result.status.error_details()));
  if (!result.reject_reason.empty()) {
    error.SetPayload(kRejectReasonPayloadUrl, absl::Cord(result.reject_reason));
  }
  return error;
}

absl::Status Channel::Call(const std::string& method, const Message& request, Message& reply,
                           const Deadline& deadline) {
  SP_ASSIGN_OR_RETURN(const Rope bytes,
                      Call(method, ToRope(request.SerializeAsString()), deadline));
  return reply.ParseFromString(Flatten(bytes))
             ? absl::OkStatus()
             : MakeMalformedReplyError(MakeMalformedMessageError());
}

void Channel::WaitForStateChange(Seconds max_wait, const Deadline& deadline) {
  const std::shared_ptr<grpc::Channel> channel = channel_;
  const grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
  const auto wait_for_change = [&](Seconds timeout) {
    return channel->WaitForStateChange(state, GetTimeAfter<std::chrono::system_clock>(timeout));
  };
  deadline.Wait(wait_for_change, max_wait);
}

absl::Status Channel::MakeMalformedReplyError(const absl::Status& cause) const {
  return absl::InternalError(
      absl::StrCat("the reply from ", address_, " is malformed: ", cause.message()));
}

bool Channel::ShouldDeferRequest(size_t request_bytes) const {
  return (request_bytes > kMaxImmediateBytesWhileStalled && is_stalled_) ||
         (request_bytes > kMaxImmediateBytesWhileOverloaded &&
          Clock::now() < overloaded_until_.load());
}

absl::Status Channel::ConvertError(const absl::Status& failure) {
  const absl::StatusCode code = failure.code();
  if (absl::IsDeadlineExceeded(failure) && !was_reached_) {
    return {code, absl::StrCat("DEADLINE_EXCEEDED: no server at ", address_, " has responded yet (",
                               failure.message(), ")")};
  }
  if (!IsConnectError(failure)) {
    was_reached_ = true;
    return {
        IsStreamAborted(failure) ? absl::StatusCode::kUnavailable : code,
        absl::StrCat(absl::StatusCodeToString(code), " from ", address_, ": ", failure.message())};
  }
  if (const char* cause = DescribeTlsError(failure); cause != nullptr) {
    // If these TLS settings have worked before, the error is the server's and may be transient.
    return {was_reached_ ? code : absl::StatusCode::kUnauthenticated,
            absl::StrCat("TLS with ", address_, " failed: ", cause)};
  }
  return {code, absl::StrCat("cannot reach a server at ", address_, " (",
                             DescribeConnectError(failure), ")")};
}

bool HasRejectReason(const absl::Status& status, const char* reason) {
  const auto payload = status.GetPayload(kRejectReasonPayloadUrl);
  return payload.has_value() && *payload == absl::string_view(reason);
}

}  // namespace sparseprep
