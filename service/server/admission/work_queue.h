#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>

#include "absl/status/status.h"
#include "service/server/admission/size_class.h"

namespace sparseprep {

// A unit of work. After Submit, the queue calls either Run or Drop exactly once, and then does not
// access the job again.
class Job {
 public:
  using Deadline = std::chrono::system_clock::time_point;

  virtual ~Job() = default;

  virtual void Run() = 0;
  // Reports that the job will never run.
  virtual void Drop(const absl::Status& reason) = 0;

  // Becomes true when the job is cancelled. Run should poll it.
  const std::atomic<bool>& cancelled() const { return cancelled_; }

  // Returns DEADLINE_EXCEEDED if the deadline has expired, and otherwise CANCELLED.
  absl::Status MakeCancellationError() const;

 private:
  friend class WorkQueue;

  // Written under the queue's mutex.
  std::atomic<bool> cancelled_ = false;
  Deadline deadline_ = Deadline::max();
  SizeClass size_class_ = SizeClass::kLarge;
  uint64_t sequence_number_ = 0;
  std::optional<std::list<Job*>::iterator> queue_position_;
  std::optional<std::list<Job*>::iterator> reservation_position_;
  std::chrono::steady_clock::time_point reservation_expiry_;
};

struct WorkQueueOptions {
  // The number of jobs of any size class that may run concurrently.
  int worker_count = 1;
  // The number of jobs of each size class that may wait for a worker.
  size_t max_queued_jobs = 256;
};

// A bounded first-in, first-out queue in front of a bounded number of workers. One additional
// worker runs only small jobs, so that they never wait for a large one. Thread-safe.
//
// The queue owns no threads: a thread that submits a job while a worker is free acts as that worker
// until the queue is empty. An idle server therefore runs a request on the thread that read it,
// with no context switch. If more than `worker_count` + 1 threads submit jobs, some are always
// available.
class WorkQueue {
 public:
  using Clock = std::chrono::steady_clock;

  struct Load {
    int busy_worker_count;  // Excludes the worker for small jobs.
    size_t waiting_job_count;
  };

  explicit WorkQueue(WorkQueueOptions options) : options_(options) {}

  // Returns UNAVAILABLE if the queue has no slot for `job`, whose request has not been read yet. A
  // large request is slow to receive, so a large job occupies its slot until Submit or Cancel, or
  // for at most one second.
  absl::Status ReserveSlot(Job& job, SizeClass size_class, Clock::time_point now = Clock::now());

  // Runs the job, queues it, or drops it immediately if the queue is full. A job whose `deadline`
  // expires before it starts is dropped with DEADLINE_EXCEEDED.
  void Submit(Job& job, SizeClass size_class = SizeClass::kLarge,
              Job::Deadline deadline = Job::Deadline::max());

  // Drops `job` now if it is waiting, or else when it is submitted. For a running job, only sets
  // cancelled().
  void Cancel(Job& job);

  Load GetLoad() const;

 private:
  enum class WorkerKind { kGeneral, kSmallOnly };

  // These require `mutex_`.
  std::optional<WorkerKind> FindFreeWorker(SizeClass size_class) const;
  absl::Status CheckQueueCapacity(size_t queued_count) const;
  void ReleaseSlot(Job& job);
  void RemoveWaitingJob(Job& job);
  int& GetBusyCount(WorkerKind worker) {
    return worker == WorkerKind::kGeneral ? busy_general_count_ : busy_small_only_count_;
  }
  std::list<Job*>& GetWaitingJobs(SizeClass size_class) {
    return size_class == SizeClass::kSmall ? small_jobs_ : large_jobs_;
  }

  // Returns the next job for the calling worker. If there is none, marks the worker as free and
  // returns null.
  Job* PopJobOrReleaseWorker(WorkerKind worker);

  const WorkQueueOptions options_;
  mutable std::mutex mutex_;
  std::list<Job*> small_jobs_;
  std::list<Job*> large_jobs_;
  std::list<Job*> reserved_jobs_;  // Jobs with a reserved slot, oldest first.
  uint64_t last_sequence_number_ = 0;
  int busy_general_count_ = 0;
  int busy_small_only_count_ = 0;
};

}  // namespace sparseprep
