#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "service/codec/wire/rope.h"
#include "service/server/admission/memory_admission.h"
#include "service/server/admission/pushback.h"
#include "service/server/admission/reject_reason.h"
#include "service/server/admission/work_queue.h"

namespace sparseprep {

// What the server reports about a failed call, in addition to its status.
struct Rejection {
  // Empty if the call was not rejected: for example, if its request was invalid.
  std::optional<RejectReason> reason;
  // Set if and only if the reason is overload: a full queue, or insufficient memory.
  std::optional<std::chrono::milliseconds> retry_delay;
};

// Decides whether and when each call runs, and how a rejection is reported. It combines memory
// admission, the work queue and pushback, and does not depend on the transport. Thread-safe.
class OverloadPolicy {
 public:
  OverloadPolicy(MemoryAdmissionOptions memory_options, WorkQueueOptions queue_options)
      : memory_(std::move(memory_options)), queue_(queue_options) {}

  // Each call needs one reservation, which must not outlive the policy.
  Reservation CreateReservation(Reservation::CancelCallback cancel_call) {
    return {memory_, std::move(cancel_call)};
  }

  // Reserves a queue slot and memory for a call whose request has not been read yet. Returns
  // UNAVAILABLE under overload, or RESOURCE_EXHAUSTED if no retry can succeed.
  absl::Status Admit(Job& job, Reservation& reservation, std::optional<int64_t> declared_bytes);

  // Runs, queues or drops `job`, whose `request` has been received. See WorkQueue::Submit.
  void Submit(Job& job, const Rope& request, Job::Deadline deadline);

  // Call it when a call ends for any reason: it also releases the slot that Admit reserved.
  void OnCallEnded(Job& job) { queue_.Cancel(job); }

  // Call it once for each failed call, since overload rejections increase later retry delays.
  Rejection OnCallFailed(const absl::Status& status,
                         Pushback::Clock::time_point now = Pushback::Clock::now());

  // Call it when the server has no active calls.
  void OnIdle() { pushback_.Reset(); }

  // These forward to MemoryAdmission, which documents them.
  void Close() { memory_.Close(); }
  void EnforceLimits() { memory_.EnforceLimits(); }
  std::chrono::duration<double> GetStallTimeout() { return memory_.GetStallTimeout(); }

  const MemoryAdmission& memory() const { return memory_; }
  const WorkQueue& queue() const { return queue_; }

 private:
  MemoryAdmission memory_;
  WorkQueue queue_;
  Pushback pushback_;
};

}  // namespace sparseprep
