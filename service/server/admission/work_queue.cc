#include "service/server/admission/work_queue.h"

#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "service/server/admission/reject_reason.h"

namespace sparseprep {
namespace {

// Prevents stalled senders from occupying queue slots indefinitely.
constexpr std::chrono::seconds kSlotReservationTimeout{1};

bool HasExpired(Job::Deadline deadline) { return deadline <= Job::Deadline::clock::now(); }

}  // namespace

// A transport cancels a call when its deadline expires, so only the clock distinguishes the two
// cases.
absl::Status Job::MakeCancellationError() const {
  return HasExpired(deadline_) ? absl::DeadlineExceededError("the deadline passed")
                               : absl::CancelledError("the call was cancelled");
}

absl::Status WorkQueue::ReserveSlot(Job& job, SizeClass size_class, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  if (job.cancelled_) return job.MakeCancellationError();
  while (!reserved_jobs_.empty() && reserved_jobs_.front()->reservation_expiry_ <= now) {
    ReleaseSlot(*reserved_jobs_.front());
  }
  const bool large = size_class == SizeClass::kLarge;
  if (!FindFreeWorker(size_class)) {
    SP_RETURN_IF_ERROR(CheckQueueCapacity(GetWaitingJobs(size_class).size() +
                                          (large ? reserved_jobs_.size() : 0)));
  }
  if (large) {
    job.reservation_position_ = reserved_jobs_.insert(reserved_jobs_.end(), &job);
    job.reservation_expiry_ = now + kSlotReservationTimeout;
  }
  return absl::OkStatus();
}

void WorkQueue::Submit(Job& job, SizeClass size_class, Job::Deadline deadline) {
  std::unique_lock lock(mutex_);
  ReleaseSlot(job);
  job.deadline_ = deadline;
  const std::optional<WorkerKind> worker = FindFreeWorker(size_class);
  if (job.cancelled_ || !worker) {
    const absl::Status status = job.cancelled_
                                    ? job.MakeCancellationError()
                                    : CheckQueueCapacity(GetWaitingJobs(size_class).size());
    if (!status.ok()) {
      lock.unlock();
      return job.Drop(status);
    }
    job.size_class_ = size_class;
    job.sequence_number_ = ++last_sequence_number_;
    job.queue_position_ = GetWaitingJobs(size_class).insert(GetWaitingJobs(size_class).end(), &job);
    return;
  }
  ++GetBusyCount(*worker);
  lock.unlock();

  for (Job* next = &job; next != nullptr; next = PopJobOrReleaseWorker(*worker)) {
    if (HasExpired(next->deadline_)) {
      next->Drop(next->MakeCancellationError());
    } else {
      next->Run();
    }
  }
}

void WorkQueue::Cancel(Job& job) {
  {
    const std::lock_guard lock(mutex_);
    ReleaseSlot(job);
    job.cancelled_ = true;
    if (!job.queue_position_) return;
    RemoveWaitingJob(job);
  }
  job.Drop(job.MakeCancellationError());
}

WorkQueue::Load WorkQueue::GetLoad() const {
  const std::lock_guard lock(mutex_);
  return {.busy_worker_count = busy_general_count_,
          .waiting_job_count = small_jobs_.size() + large_jobs_.size()};
}

std::optional<WorkQueue::WorkerKind> WorkQueue::FindFreeWorker(SizeClass size_class) const {
  if (busy_general_count_ < options_.worker_count) return WorkerKind::kGeneral;
  if (size_class == SizeClass::kSmall && busy_small_only_count_ == 0) return WorkerKind::kSmallOnly;
  return std::nullopt;
}

absl::Status WorkQueue::CheckQueueCapacity(size_t queued_count) const {
  if (queued_count < options_.max_queued_jobs) return absl::OkStatus();
  return MakeRejectionError(
      RejectReason::kQueue,
      absl::StrCat(kOverloadMessage, ": every worker is busy and the queue is at its limit of ",
                   options_.max_queued_jobs));
}

void WorkQueue::ReleaseSlot(Job& job) {
  if (job.reservation_position_) reserved_jobs_.erase(*job.reservation_position_);
  job.reservation_position_.reset();
}

void WorkQueue::RemoveWaitingJob(Job& job) {
  GetWaitingJobs(job.size_class_).erase(*job.queue_position_);
  job.queue_position_.reset();
}

Job* WorkQueue::PopJobOrReleaseWorker(WorkerKind worker) {
  const std::lock_guard lock(mutex_);
  Job* job = small_jobs_.empty() ? nullptr : small_jobs_.front();
  if (worker == WorkerKind::kGeneral && !large_jobs_.empty() &&
      (job == nullptr || large_jobs_.front()->sequence_number_ < job->sequence_number_)) {
    job = large_jobs_.front();
  }
  if (job == nullptr) {
    --GetBusyCount(worker);
  } else {
    RemoveWaitingJob(*job);
  }
  return job;
}

}  // namespace sparseprep
