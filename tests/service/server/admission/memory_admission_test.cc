#include "service/server/admission/memory_admission.h"

#include <algorithm>
#include <atomic>
#include <barrier>
#include <list>
#include <new>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "service/server/admission/reject_reason.h"
#include "tests/support/constants.h"

namespace sparseprep::test {
namespace {

using absl::StatusCode;
using std::chrono::seconds;

constexpr int64_t kBudget = 128 * kMiB;
constexpr int64_t kCapacity = 96 * kMiB;

// Admission does not read a request's bytes, so a large request repeats one small block.
Rope MakeRequestRope(int64_t bytes) {
  static const Array<char> block{std::vector<char>(kMiB)};
  Rope rope(bytes / kMiB, block);
  rope.push_back(block.Slice(0, bytes % kMiB));
  return rope;
}

struct Call {
  explicit Call(MemoryAdmission& admission)
      : reservation(admission,
                    [this](const absl::Status& reason) { cancel_code = reason.code(); }) {}

  absl::Status Receive(int64_t bytes) {
    return reservation.OnRequestReceived(request = MakeRequestRope(bytes));
  }

  absl::Status Allocate(int64_t bytes) {
    try {
      buffers.push_back(reservation.allocator().Allocate(bytes));
      return absl::OkStatus();
    } catch (const std::bad_alloc&) {
      return reservation.ResolveFailureStatus(absl::UnknownError("out of memory"));
    }
  }

  std::atomic<StatusCode> cancel_code = StatusCode::kOk;
  Reservation reservation;
  Rope request;
  std::vector<std::shared_ptr<void>> buffers;
};

class MemoryAdmissionTest : public testing::Test {
 protected:
  // Returns the status that a new call would get from Admit.
  absl::Status ProbeAdmission(std::optional<int64_t> bytes) {
    return Call(admission_).reservation.Admit(bytes);
  }

  Call& AddReceivingCall(std::optional<int64_t> bytes) {
    Call& call = calls_.emplace_back(admission_);
    EXPECT_EQ(call.reservation.Admit(bytes), absl::OkStatus());
    return call;
  }

  Call& AddRunningCall(int64_t bytes = 100) {
    Call& call = AddReceivingCall(bytes);
    EXPECT_EQ(call.Receive(bytes), absl::OkStatus());
    return call;
  }

  Call& AddRespondingCall(int64_t bytes) {
    Call& call = AddRunningCall();
    EXPECT_EQ(call.Allocate(bytes), absl::OkStatus());
    call.reservation.OnResponseReady(bytes);
    return call;
  }

  void AdvanceAndEnforceLimits(seconds duration) {
    now_ += duration;
    admission_.EnforceLimits();
  }

  MemoryAdmissionOptions::Clock::time_point now_;
  int64_t resident_bytes_ = 0;
  MemoryAdmission admission_{{.budget_bytes = kBudget,
                              .now = [this] { return now_; },
                              .read_resident_bytes = [this] { return resident_bytes_; }}};
  const MemoryTracker& tracker_ = admission_.tracker();
  std::list<Call> calls_;
};

TEST_F(MemoryAdmissionTest, RequestsBeingReceivedCountAsUsedMemory) {
  for (int i = 0; i < 3; ++i) AddReceivingCall(16 * kMiB);
  EXPECT_EQ(GetRejectReason(ProbeAdmission(kMiB)), RejectReason::kMemory);
  calls_.pop_front();
  EXPECT_TRUE(ProbeAdmission(kMiB).ok());
  calls_.clear();
  EXPECT_EQ(tracker_.used_bytes(), 0);
}

TEST_F(MemoryAdmissionTest, TracksRequestUntilDecodedAndResponseUntilReleased) {
  Call& call = AddRunningCall(20 * kMiB);
  EXPECT_EQ(tracker_.used_bytes() / kMiB, 20);
  call.request.clear();
  EXPECT_EQ(tracker_.used_bytes() / kMiB, 0);

  std::shared_ptr<void> held_by_transport = AddRespondingCall(48 * kMiB).buffers.front();
  calls_.clear();
  EXPECT_EQ(GetRejectReason(ProbeAdmission(kMiB)), RejectReason::kMemory);
  held_by_transport.reset();
  EXPECT_TRUE(ProbeAdmission(kMiB).ok());
}

TEST_F(MemoryAdmissionTest, AdmitsABoundedNumberOfSmallRequestsUnderOverload) {
  AddRespondingCall(48 * kMiB);
  EXPECT_FALSE(ProbeAdmission(kMaxSmallRequestBytes + 1).ok());
  while (calls_.size() < 10'000 && ProbeAdmission(0).ok()) AddReceivingCall(0);
  EXPECT_GT(calls_.size(), 100);
  EXPECT_LT(calls_.size(), 1000);
}

TEST_F(MemoryAdmissionTest, LargeCallsCannotUseTheSmallRequestReserve) {
  Call& first = AddRunningCall(kMiB);
  Call& second = AddRunningCall(kMiB);
  Call& third = AddRunningCall(kMiB);
  ASSERT_TRUE(first.Allocate(80 * kMiB).ok());
  ASSERT_TRUE(second.Allocate(6 * kMiB).ok());
  EXPECT_EQ(GetRejectReason(third.Allocate(2 * kMiB)), RejectReason::kMemory);
  EXPECT_TRUE(AddRunningCall().Allocate(4 * kMiB).ok());
}

TEST_F(MemoryAdmissionTest, OversizedRequestGetsResourceExhaustedUnderOverload) {
  EXPECT_TRUE(ProbeAdmission(admission_.max_request_bytes()).ok());
  Call& call = AddRunningCall();
  AddRespondingCall(48 * kMiB);
  EXPECT_EQ(ProbeAdmission(admission_.max_request_bytes() + 1).code(),
            StatusCode::kResourceExhausted);
  EXPECT_EQ(ProbeAdmission(INT64_MAX).code(), StatusCode::kResourceExhausted);
  EXPECT_EQ(call.Allocate(kCapacity).code(), StatusCode::kResourceExhausted);
}

TEST_F(MemoryAdmissionTest, RequestLargerThanDeclaredIsCheckedAgainAtItsActualSize) {
  Call& fits = AddReceivingCall(1);
  Call& rejected = AddReceivingCall(1);
  Call& oversized = AddReceivingCall(1);
  EXPECT_TRUE(fits.Receive(40 * kMiB).ok());
  EXPECT_EQ(GetRejectReason(rejected.Receive(40 * kMiB)), RejectReason::kMemory);
  EXPECT_EQ(oversized.Receive(50 * kMiB).code(), StatusCode::kResourceExhausted);
}

TEST_F(MemoryAdmissionTest, OneCallCompletesWhenSeveralRunOutOfMemory) {
  for (int i = 0; i < 3; ++i) AddRunningCall();
  for (Call& call : calls_) ASSERT_TRUE(call.Allocate(28 * kMiB).ok());
  std::vector<StatusCode> codes;
  for (Call& call : calls_) codes.push_back(call.Allocate(48 * kMiB).code());
  EXPECT_EQ(codes,
            std::vector({StatusCode::kUnavailable, StatusCode::kUnavailable, StatusCode::kOk}));
  calls_.clear();
  EXPECT_EQ(tracker_.used_bytes(), 0);
}

TEST_F(MemoryAdmissionTest, IdleBuffersAreReusedAndFreedForNewCalls) {
  const void* block = AddRespondingCall(80 * kMiB).buffers.front().get();
  calls_.clear();
  EXPECT_EQ(tracker_.idle_bytes(), 80 * kMiB);
  EXPECT_EQ(AddRespondingCall(80 * kMiB).buffers.front().get(), block);
  calls_.clear();
  AddReceivingCall(20 * kMiB);
  EXPECT_EQ(tracker_.idle_bytes(), 0);
}

TEST_F(MemoryAdmissionTest, IdleBuffersAreFreedWhenUntrackedMemoryGrows) {
  AddRespondingCall(40 * kMiB);
  calls_.clear();
  resident_bytes_ = 80 * kMiB;
  admission_.EnforceLimits();
  EXPECT_EQ(tracker_.idle_bytes(), 40 * kMiB);
  resident_bytes_ = 95 * kMiB;
  admission_.EnforceLimits();
  EXPECT_EQ(tracker_.idle_bytes(), 0);
}

TEST_F(MemoryAdmissionTest, TransferTimeoutCancelsStalledTransfersButNotRunningCalls) {
  const Call& sender = AddReceivingCall(kMiB);
  const Call& reader = AddRespondingCall(kMiB);
  const Call& worker = AddRunningCall();
  AdvanceAndEnforceLimits(seconds(59));
  EXPECT_EQ(sender.cancel_code, StatusCode::kOk);
  AdvanceAndEnforceLimits(seconds(1));
  EXPECT_EQ(sender.cancel_code, StatusCode::kUnavailable);
  EXPECT_EQ(GetRejectReason(reader.reservation.cancel_status()), RejectReason::kStalled);
  EXPECT_EQ(worker.cancel_code, StatusCode::kOk);
}

TEST_F(MemoryAdmissionTest, StalledTransfersAreCancelledEarlyUnderMemoryPressure) {
  const Call& small = AddReceivingCall(kMiB);
  const Call& large = AddRespondingCall(48 * kMiB);
  AdvanceAndEnforceLimits(seconds(7));
  EXPECT_EQ(small.cancel_code, StatusCode::kOk);
  EXPECT_FALSE(ProbeAdmission(kMiB).ok());
  admission_.EnforceLimits();
  EXPECT_EQ(small.cancel_code, StatusCode::kUnavailable);
  EXPECT_EQ(large.cancel_code, StatusCode::kOk);
}

TEST_F(MemoryAdmissionTest, TheStallTimeoutIsShorterWhileCallsAreRejectedForMemory) {
  AddRespondingCall(60 * kMiB);
  EXPECT_EQ(admission_.GetStallTimeout(), seconds(60));
  EXPECT_EQ(GetRejectReason(ProbeAdmission(kMiB)), RejectReason::kMemory);
  EXPECT_EQ(admission_.GetStallTimeout(), seconds(6));
}

TEST_F(MemoryAdmissionTest, OverdueTransfersAreCancelledOneAtATimeNewestFirst) {
  for (int i = 0; i < 4; ++i) AddReceivingCall(12 * kMiB);
  const auto get_cancelled_after = [&](seconds duration) {
    now_ += duration;
    EXPECT_FALSE(ProbeAdmission(kMiB).ok());
    admission_.EnforceLimits();
    std::vector<bool> cancelled;
    for (const Call& call : calls_) cancelled.push_back(call.cancel_code != StatusCode::kOk);
    return cancelled;
  };
  EXPECT_EQ(get_cancelled_after(seconds(8)), std::vector({false, false, false, true}));
  EXPECT_EQ(get_cancelled_after(seconds(5)), std::vector({false, false, false, true}));
  EXPECT_EQ(get_cancelled_after(seconds(1)), std::vector({false, false, true, true}));
}

TEST_F(MemoryAdmissionTest, RequestGetsUnavailableForUntrackedMemoryThatItDidNotCause) {
  const Call& declared_call = AddReceivingCall(kMiB);
  resident_bytes_ = kBudget;
  admission_.EnforceLimits();
  EXPECT_EQ(declared_call.cancel_code, StatusCode::kUnavailable);

  calls_.clear();
  const Call& undeclared_call = AddReceivingCall(std::nullopt);
  admission_.EnforceLimits();
  EXPECT_EQ(undeclared_call.cancel_code, StatusCode::kUnavailable);
}

TEST_F(MemoryAdmissionTest, UntrackedMemoryCancelsNewerRequestsAndThenTheOversizedOne) {
  AddRunningCall();
  const Call& oldest = AddReceivingCall(std::nullopt);
  const Call& newer = AddReceivingCall(1);
  resident_bytes_ = kBudget;
  admission_.EnforceLimits();
  EXPECT_EQ(oldest.cancel_code, StatusCode::kOk);
  EXPECT_EQ(newer.cancel_code, StatusCode::kUnavailable);
  EXPECT_EQ(GetRejectReason(ProbeAdmission(1)), RejectReason::kMemory);

  calls_.pop_back();
  admission_.EnforceLimits();
  EXPECT_EQ(oldest.cancel_code, StatusCode::kResourceExhausted);

  resident_bytes_ = 0;
  admission_.EnforceLimits();
  EXPECT_TRUE(ProbeAdmission(1).ok());
}

TEST_F(MemoryAdmissionTest, CloseRejectsNewCallsAndLetsAdmittedCallsFinish) {
  Call& call = AddReceivingCall(kMiB);
  admission_.Close();
  EXPECT_EQ(GetRejectReason(ProbeAdmission(1)), RejectReason::kStopping);
  EXPECT_TRUE(call.Receive(2 * kMiB).ok());
  EXPECT_TRUE(call.Allocate(kMiB).ok());
}

TEST_F(MemoryAdmissionTest, OneConcurrentCallAlwaysCompletesAndAllMemoryIsReleased) {
  constexpr int kThreads = 4;
  constexpr int kRounds = 100;
  std::vector<std::atomic<int>> completion_counts(kRounds);
  std::barrier next_round(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::atomic<int>& completion_count : completion_counts) {
        next_round.arrive_and_wait();
        Call call(admission_);
        if (!call.reservation.Admit(100).ok() || !call.Receive(100).ok()) continue;
        admission_.EnforceLimits();
        bool fits = true;
        for (int i = 0; i < 60 && fits; ++i) fits = call.Allocate(kMiB).ok();
        if (fits) call.reservation.OnResponseReady(kMiB);
        completion_count += fits;
      }
    });
  }
  threads.clear();
  for (const std::atomic<int>& completion_count : completion_counts) EXPECT_GT(completion_count, 0);
  EXPECT_EQ(tracker_.used_bytes(), 0);
  EXPECT_LE(tracker_.idle_bytes(), kCapacity);
}

TEST(MemoryAdmission, IdleBuffersAreFreedBeforeANewOneIsPinned) {
  struct CountingPinner final : Pinner {
    void Pin(void* /*block*/, size_t /*bytes*/) noexcept override {
      max_pinned_count = std::max(max_pinned_count, ++pinned_count);
    }
    void Unpin(void* /*block*/) noexcept override { --pinned_count; }
    int pinned_count = 0;
    int max_pinned_count = 0;
  };
  const auto pinner = std::make_shared<CountingPinner>();
  MemoryAdmission admission({.budget_bytes = kBudget, .pinner = pinner});
  for (const int64_t bytes : {56 * kMiB, 64 * kMiB}) {
    EXPECT_EQ(Call(admission).Allocate(bytes), absl::OkStatus());
    EXPECT_EQ(admission.tracker().idle_bytes(), bytes);
  }
  EXPECT_EQ(pinner->max_pinned_count, 1);
}

}  // namespace
}  // namespace sparseprep::test
