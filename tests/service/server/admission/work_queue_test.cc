#include "service/server/admission/work_queue.h"

#include <atomic>
#include <deque>
#include <functional>
#include <latch>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gtest/gtest.h"

namespace sparseprep::test {
namespace {

// Records whether it ran or was dropped.
class TestJob final : public Job {
 public:
  TestJob() = default;
  explicit TestJob(std::function<void()> work) : work_(std::move(work)) {}

  void Run() override {
    outcome_ += "ran";
    work_();
  }
  void Drop(const absl::Status& reason) override {
    outcome_ += absl::StatusCodeToString(reason.code());
  }
  const std::string& outcome() const { return outcome_; }

 private:
  std::function<void()> work_ = [] {};
  std::string outcome_;
};

// Runs `work` as a job. A worker is busy during `work`, so most tests need no threads.
template <class Work>
void RunAsJob(WorkQueue& queue, Work work) {
  TestJob job(work);
  queue.Submit(job);
  EXPECT_EQ(job.outcome(), "ran");
}

TEST(WorkQueue, AnIdleQueueRunsTheJobOnTheSubmittingThread) {
  WorkQueue queue({.max_queued_jobs = 0});
  RunAsJob(queue, [submitter = std::this_thread::get_id()] {
    EXPECT_EQ(std::this_thread::get_id(), submitter);
  });
}

TEST(WorkQueue, WaitingJobsRunInOrderAndTheirNumberIsReported) {
  WorkQueue queue({});
  std::string order;
  TestJob first([&] { order += "1"; });
  TestJob second([&] { order += "2"; });
  RunAsJob(queue, [&] {
    queue.Submit(first);
    queue.Submit(second);
    order += "0";
    EXPECT_EQ(queue.GetLoad().waiting_job_count, 2);
    EXPECT_EQ(queue.GetLoad().busy_worker_count, 1);
  });
  EXPECT_EQ(order, "012");
  EXPECT_EQ(queue.GetLoad().waiting_job_count, 0);
  EXPECT_EQ(queue.GetLoad().busy_worker_count, 0);
}

TEST(WorkQueue, FullQueueRejectsImmediatelyAndRecovers) {
  WorkQueue queue({.max_queued_jobs = 1});
  TestJob waiting, without_slot, rejected, later;
  RunAsJob(queue, [&] {
    queue.Submit(waiting);
    EXPECT_FALSE(queue.ReserveSlot(without_slot, SizeClass::kLarge).ok());
    queue.Submit(rejected);
    EXPECT_EQ(rejected.outcome(), "UNAVAILABLE");
  });
  queue.Submit(later);
  EXPECT_EQ(waiting.outcome(), "ran");
  EXPECT_EQ(later.outcome(), "ran");
}

TEST(WorkQueue, ReservedSlotIsOccupiedUntilTheJobIsCancelledOrRuns) {
  WorkQueue queue({.max_queued_jobs = 2});
  TestJob submitted, cancelled, without_slot, next;
  RunAsJob(queue, [&] {
    EXPECT_TRUE(queue.ReserveSlot(submitted, SizeClass::kLarge).ok());
    queue.Submit(submitted);
    EXPECT_TRUE(queue.ReserveSlot(cancelled, SizeClass::kLarge).ok());
    EXPECT_TRUE(absl::IsUnavailable(queue.ReserveSlot(without_slot, SizeClass::kLarge)));
    queue.Cancel(cancelled);
    EXPECT_TRUE(absl::IsCancelled(queue.ReserveSlot(cancelled, SizeClass::kLarge)));
    EXPECT_TRUE(queue.ReserveSlot(next, SizeClass::kLarge).ok());
    queue.Submit(next);
  });
  EXPECT_EQ(next.outcome(), "ran");
}

TEST(WorkQueue, SlotReservationsOccupyNoWorkerAndExpireAfterOneSecond) {
  WorkQueue queue({.max_queued_jobs = 1});
  const WorkQueue::Clock::time_point start;
  TestJob stalled, also_stalled, early, late;
  EXPECT_TRUE(queue.ReserveSlot(stalled, SizeClass::kLarge, start).ok());
  EXPECT_TRUE(queue.ReserveSlot(also_stalled, SizeClass::kLarge, start).ok());
  RunAsJob(queue, [&] {
    EXPECT_FALSE(
        queue.ReserveSlot(early, SizeClass::kLarge, start + std::chrono::milliseconds(999)).ok());
    EXPECT_TRUE(queue.ReserveSlot(late, SizeClass::kLarge, start + std::chrono::seconds(1)).ok());
  });
}

TEST(WorkQueue, CancellingAWaitingJobFreesItsSlot) {
  WorkQueue queue({.max_queued_jobs = 1});
  TestJob cancelled, next;
  RunAsJob(queue, [&] {
    queue.Submit(cancelled);
    queue.Cancel(cancelled);
    queue.Submit(next);
  });
  EXPECT_EQ(cancelled.outcome(), "CANCELLED");
  EXPECT_EQ(next.outcome(), "ran");
}

TEST(WorkQueue, CancelDropsAnUnsubmittedJobButNotAStartedJob) {
  WorkQueue queue({});
  TestJob cancelled_before_submit, cancelled_after_run;
  queue.Cancel(cancelled_before_submit);
  queue.Submit(cancelled_before_submit);
  queue.Submit(cancelled_after_run);
  queue.Cancel(cancelled_after_run);
  EXPECT_EQ(cancelled_before_submit.outcome(), "CANCELLED");
  EXPECT_EQ(cancelled_after_run.outcome(), "ran");
  EXPECT_TRUE(cancelled_after_run.cancelled());
}

TEST(WorkQueue, ExpiredJobIsDroppedWhenDequeued) {
  WorkQueue queue({});
  TestJob expired, next;
  RunAsJob(queue, [&] {
    queue.Submit(expired, SizeClass::kLarge, Job::Deadline::clock::now());
    queue.Submit(next);
  });
  EXPECT_EQ(expired.outcome(), "DEADLINE_EXCEEDED");
  EXPECT_EQ(next.outcome(), "ran");
}

TEST(WorkQueue, SmallJobsBypassRunningAndWaitingLargeJobs) {
  WorkQueue queue({.max_queued_jobs = 1});
  TestJob large, second_small;
  TestJob first_small([&] { queue.Submit(second_small, SizeClass::kSmall); });
  RunAsJob(queue, [&] {
    queue.Submit(large);
    queue.Submit(first_small, SizeClass::kSmall);
    EXPECT_EQ(second_small.outcome(), "ran");
    EXPECT_EQ(large.outcome(), "");
  });
  EXPECT_EQ(large.outcome(), "ran");
}

TEST(WorkQueue, ConcurrencyEqualsTheWorkerCount) {
  WorkQueue queue({.worker_count = 3, .max_queued_jobs = 0});
  std::latch running(3);
  std::latch release(1);
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      RunAsJob(queue, [&] {
        running.count_down();
        release.wait();
      });
    });
  }
  running.wait();
  TestJob fourth;
  queue.Submit(fourth);
  release.count_down();
  EXPECT_EQ(fourth.outcome(), "UNAVAILABLE");
}

TEST(WorkQueue, EachJobHasExactlyOneOutcomeUnderConcurrency) {
  WorkQueue queue({.worker_count = 2, .max_queued_jobs = 4});
  std::atomic<int> running = 0;
  std::deque<TestJob> jobs;
  for (int i = 0; i < 8000; ++i) {
    jobs.emplace_back([&] {
      EXPECT_LE(++running, 3);  // The two workers, and the extra worker for small jobs.
      std::this_thread::yield();
      --running;
    });
  }
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (size_t i = next++; i < jobs.size(); i = next++) {
        queue.Submit(jobs[i], i % 5 == 0 ? SizeClass::kSmall : SizeClass::kLarge);
        if (i % 3 == 0) queue.Cancel(jobs[i ^ 1]);
      }
    });
  }
  threads.clear();
  for (const TestJob& job : jobs) {
    const std::string& outcome = job.outcome();
    ASSERT_TRUE(outcome == "ran" || outcome == "UNAVAILABLE" || outcome == "CANCELLED") << outcome;
  }
}

}  // namespace
}  // namespace sparseprep::test
