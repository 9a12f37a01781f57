#include "service/server/admission/overload_policy.h"

#include "service/server/admission/size_class.h"

namespace sparseprep {

absl::Status OverloadPolicy::Admit(Job& job, Reservation& reservation,
                                   std::optional<int64_t> declared_bytes) {
  const int64_t bytes = declared_bytes.value_or(0);
  absl::Status queue_status = queue_.ReserveSlot(job, ClassifyRequestSize(bytes));
  // An oversized request gets RESOURCE_EXHAUSTED even if the queue is full, so that the client does
  // not retry it.
  if (!queue_status.ok() && bytes <= memory_.max_request_bytes()) return queue_status;
  return reservation.Admit(declared_bytes);
}

void OverloadPolicy::Submit(Job& job, const Rope& request, Job::Deadline deadline) {
  queue_.Submit(job, ClassifyRequestSize(static_cast<int64_t>(Size(request)), &request), deadline);
}

Rejection OverloadPolicy::OnCallFailed(const absl::Status& status,
                                       Pushback::Clock::time_point now) {
  Rejection rejection{.reason = GetRejectReason(status)};
  if (rejection.reason == RejectReason::kQueue || rejection.reason == RejectReason::kMemory) {
    rejection.retry_delay = pushback_.RecordRejection(now);
  }
  return rejection;
}

}  // namespace sparseprep
