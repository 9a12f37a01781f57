#include "service/server/rpc/process_calls.h"

#include <atomic>
#include <future>
#include <optional>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "grpc/grpc.h"
#include "service/codec/status_details.h"
#include "service/common/catch_exceptions.h"
#include "service/shared_memory/request_memory.h"
#include "service/transport/byte_buffer.h"
#include "service/transport/metadata.h"

namespace sparseprep {

namespace {

constexpr char kProcessMethod[] = "/sparseprep.v1.Preprocessor/Process";

// A fast network delivers tens of megabytes in this interval.
constexpr std::chrono::milliseconds kEnforceLimitsInterval{10};

}  // namespace

// The state of one call, from RequestCall until gRPC's last event for it. It deletes itself.
class ProcessCalls::Call final : public Job {
 public:
  // Handles the completion queue's events until it shuts down.
  static void PollCompletionQueue(grpc::CompletionQueue& completion_queue) {
    void* tag = nullptr;
    bool ok = false;
    for (bool open = completion_queue.Next(&tag, &ok); open;) {
      const auto [call, handler] = *static_cast<Event*>(tag);
      if (handler != nullptr) {
        (call->*handler)(ok);
      } else if (call->Admit(ok)) {
        // A small request has already arrived. DoThenAsyncNext handles its read event on this
        // thread, without waking another.
        const auto start_read = [admitted = call] { admitted->StartRead(); };
        open = completion_queue.DoThenAsyncNext(start_read, &tag, &ok,
                                                gpr_inf_future(GPR_CLOCK_REALTIME)) ==
               grpc::CompletionQueue::GOT_EVENT;
        continue;
      }
      open = completion_queue.Next(&tag, &ok);
    }
  }

  static void RequestNextCall(ProcessCalls& calls) {
    Call* call = new Call(calls);
    calls.UpdateCallCounts(/*pending_delta=*/1, /*active_delta=*/0);
    const Backend& backend = calls.backend_;
    call->context_.AsyncNotifyWhenDone(&call->done_event_);
    backend.service.RequestCall(&call->context_, &call->stream_, &backend.completion_queue,
                                &backend.completion_queue, &call->start_event_);
  }

 private:
  // A completion queue tag.
  struct Event {
    Call* call;
    void (Call::*handler)(bool ok);  // Null for `start_event_`.
  };

  explicit Call(ProcessCalls& calls)
      : calls_(calls),
        backend_(calls.backend_),
        reservation_(backend_.overload_policy.CreateReservation(
            [this](const absl::Status& status) { CancelWithStatus(status); })) {}

  // Returns whether to read the request now. If false, the call may have been deleted.
  bool Admit(bool call_started) {
    if (!call_started) {
      // The server has shut down. A call that never started gets no other event.
      Delete(/*pending_delta=*/-1, /*active_delta=*/0);
      return false;
    }
    calls_.UpdateCallCounts(/*pending_delta=*/-1, /*active_delta=*/1);
    RequestNextCall(calls_);
    if (context_.method() != kProcessMethod) {
      stream_.Finish({grpc::UNIMPLEMENTED, "the server has no such method"}, &finish_event_);
      return false;
    }
    stopwatch_ = Stopwatch();
    const std::optional<int64_t> declared_bytes =
        GetNonNegativeInteger(context_.client_metadata(), kRequestBytesKey);
    const absl::Status status = backend_.overload_policy.Admit(*this, reservation_, declared_bytes);
    if (!status.ok()) {
      Drop(status);
      return false;
    }
    if (!context_.client_metadata().contains(kDeferredRequestKey)) return true;
    stream_.SendInitialMetadata(&metadata_sent_event_);
    return false;
  }

  // If the call has ended, the read fails too.
  void OnInitialMetadataSent(bool /*ok*/) { StartRead(); }

  void StartRead() { stream_.Read(&request_buffer_, &read_event_); }

  void OnRead(bool ok) {
    stopwatch_ = Stopwatch();
    // Unless the client sent no message, the call has ended and gRPC discards this status.
    if (!ok) {
      return Drop(reservation_.ResolveFailureStatus(absl::CancelledError("no request arrived")));
    }
    stats_.bytes_in = request_buffer_.Length();
    if (const absl::Status status = CatchExceptions([&] { return ReceiveRequest(); });
        !status.ok()) {
      return Drop(reservation_.ResolveFailureStatus(status));
    }
    backend_.overload_policy.Submit(*this, request_, context_.deadline());
  }

  void Run() override {
    stats_.stages[kQueueStage] = stopwatch_.elapsed();
    grpc::ByteBuffer response;
    const absl::Status status = CatchExceptions([&] { return Process(response); });
    if (absl::IsCancelled(status)) return Drop(MakeCancellationError());
    if (!status.ok()) return Drop(reservation_.ResolveFailureStatus(status));
    RecordCompletion(status);
    sending_response_ = true;
    reservation_.OnResponseReady(static_cast<int64_t>(stats_.bytes_out));
    stream_.WriteAndFinish(response, {}, grpc::Status::OK, &finish_event_);
  }

  void Drop(const absl::Status& reason) override {
    request_.clear();
    RecordCompletion(reason);
    const Rejection rejection = backend_.overload_policy.OnCallFailed(reason);
    if (rejection.reason) backend_.metrics.RecordRejection(*rejection.reason);
    if (rejection.retry_delay) {
      context_.AddTrailingMetadata(kRejectReasonKey, kOverloadedReason);
      context_.AddTrailingMetadata(kPushbackKey, absl::StrCat(rejection.retry_delay->count()));
    } else if (IsSharedTensorsTooLargeError(reason)) {
      context_.AddTrailingMetadata(kRejectReasonKey, kSharedTensorsTooLargeReason);
    }
    // Abseil and gRPC use the same numeric status codes.
    const auto code = static_cast<grpc::StatusCode>(reason.code());
    stream_.Finish({code, std::string(reason.message()), EncodeStatusDetails(reason)},
                   &finish_event_);
  }

  // TryCancel would give the client CANCELLED, which it does not retry.
  void CancelWithStatus(const absl::Status& reason) {
    grpc_call_cancel_with_status(context_.c_call(), static_cast<grpc_status_code>(reason.code()),
                                 std::string(reason.message()).c_str(), nullptr);
  }

  // The call has ended, for any reason. This event may precede, or be concurrent with, any other.
  void OnDone(bool /*ok*/) {
    backend_.overload_policy.OnCallEnded(*this);
    ReleaseEvent();
  }

  void OnFinished(bool /*ok*/) {
    if (sending_response_ && !reservation_.cancel_status().ok()) {
      backend_.metrics.RecordRejection(RejectReason::kStalled);
    }
    ReleaseEvent();
  }

  absl::Status ReceiveRequest() {
    SP_ASSIGN_OR_RETURN(request_, TakeRope(request_buffer_));
    return reservation_.OnRequestReceived(request_);
  }

  absl::Status Process(grpc::ByteBuffer& response) {
    const ProcessOptions options{.allocator = &reservation_.allocator(), .cancelled = &cancelled()};
    SP_ASSIGN_OR_RETURN(const Rope rope,
                        backend_.processor.Process(std::move(request_), stats_, options));
    ToByteBuffer(rope).Swap(&response);
    stats_.bytes_out = response.Length();
    return absl::OkStatus();
  }

  void RecordCompletion(const absl::Status& status) {
    const Seconds duration = stopwatch_.elapsed();
    backend_.metrics.RecordRequest(status.code(), duration, stats_);
    backend_.device_failure_log.LogFallback(stats_.device.fallback);
    backend_.device_failure_log.LogPinFailures();
    // The status message is not logged, since it may contain an id.
    const auto format_summary = [&] {
      return absl::StrFormat("%s for %s: %d bytes in, %d out, %.3f ms",
                             absl::StatusCodeToString(status.code()), Quote(context_.peer()),
                             stats_.bytes_in, stats_.bytes_out, duration.count() * 1e3);
    };
    if (status.ok()) {
      if (IsDebugLogEnabled()) LogDebug(format_summary());
    } else if (const std::optional<int64_t> suppressed_count =
                   calls_.failure_log_throttle_.TryAcquire()) {
      LogWarning(*suppressed_count == 0
                     ? format_summary()
                     : absl::StrFormat("%s (and %d failures that were not logged)",
                                       format_summary(), *suppressed_count));
    }
  }

  void ReleaseEvent() {
    if (--remaining_event_count_ == 0) Delete(/*pending_delta=*/0, /*active_delta=*/-1);
  }

  void Delete(int pending_delta, int active_delta) {
    ProcessCalls& calls = calls_;
    delete this;
    calls.UpdateCallCounts(pending_delta, active_delta);
  }

  ProcessCalls& calls_;
  const Backend& backend_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  // Declared after `context_`, which its cancel callback uses until it is destroyed.
  Reservation reservation_;
  grpc::ByteBuffer request_buffer_;
  Rope request_;
  std::atomic<bool> sending_response_ = false;
  Stopwatch stopwatch_;
  RequestStats stats_;

  Event start_event_{this, nullptr};
  Event metadata_sent_event_{this, &Call::OnInitialMetadataSent};
  Event read_event_{this, &Call::OnRead};
  Event finish_event_{this, &Call::OnFinished};
  Event done_event_{this, &Call::OnDone};
  std::atomic<int> remaining_event_count_ = 2;  // `finish_event_` and `done_event_`.
};

ProcessCalls::ProcessCalls(Backend backend, int thread_count) : backend_(backend) {
  // No thread polls until all exist: if one cannot start, unwinding must be able to join the rest.
  std::promise<bool> started;
  const std::shared_future<bool> all_started = started.get_future();
  absl::Cleanup release_threads = [&started] { started.set_value(false); };
  for (int i = 0; i < thread_count; ++i) {
    polling_threads_.emplace_back([this, all_started] {
      if (all_started.get()) Call::PollCompletionQueue(backend_.completion_queue);
    });
  }
  limit_enforcement_thread_ = std::jthread([this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(kEnforceLimitsInterval)) {
      backend_.overload_policy.EnforceLimits();
      backend_.connections.ShutDownStalled(backend_.overload_policy.GetStallTimeout());
    }
  });
  for (int i = 0; i < thread_count; ++i) Call::RequestNextCall(*this);
  std::move(release_threads).Cancel();
  started.set_value(true);
}

ProcessCalls::~ProcessCalls() {
  {
    // gRPC aborts if a call is finished or requested on a queue that has been shut down.
    std::unique_lock lock(mutex_);
    idle_condition_.wait(lock,
                         [this] { return pending_call_count_ == 0 && active_call_count_ == 0; });
  }
  backend_.completion_queue.Shutdown();
  polling_threads_.clear();
}

bool ProcessCalls::WaitUntilIdle(std::chrono::duration<double> timeout) {
  std::unique_lock lock(mutex_);
  return idle_condition_.wait_for(lock, timeout, [this] { return active_call_count_ == 0; });
}

void ProcessCalls::UpdateCallCounts(int pending_delta, int active_delta) {
  const std::lock_guard lock(mutex_);
  pending_call_count_ += pending_delta;
  active_call_count_ += active_delta;
  if (active_call_count_ > 0) return;
  backend_.overload_policy.OnIdle();
  idle_condition_.notify_all();
}

}  // namespace sparseprep
