#include "service/server/admission/overload_policy.h"

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

#include "gtest/gtest.h"
#include "service/server/admission/size_class.h"
#include "tests/support/constants.h"

namespace sparseprep::test {
namespace {

using std::chrono::milliseconds;

struct TestCall final : Job {
  explicit TestCall(OverloadPolicy& policy)
      : reservation(policy.CreateReservation([](const absl::Status&) {})) {}

  void Run() override { work(); }
  void Drop(const absl::Status& reason) override { ADD_FAILURE() << reason; }

  Reservation reservation;
  std::function<void()> work;
};

class OverloadPolicyTest : public testing::Test {
 protected:
  absl::Status ProbeAdmission(int64_t declared_bytes) {
    TestCall call(policy_);
    absl::Status status = policy_.Admit(call, call.reservation, declared_bytes);
    policy_.OnCallEnded(call);
    return status;
  }

  Rejection FailCallAt(const absl::Status& status, int time_ms) {
    return policy_.OnCallFailed(status, Pushback::Clock::time_point(milliseconds(time_ms)));
  }

  OverloadPolicy policy_{{.budget_bytes = 128 * kMiB}, {.max_queued_jobs = 0}};
};

TEST_F(OverloadPolicyTest, FullQueueRejectsLargeRequestsAndReportsOversizedOnesAsOverTheLimit) {
  TestCall running(policy_);
  bool ran = false;
  running.work = [&] {
    ran = true;
    EXPECT_EQ(ProbeAdmission(kMaxSmallRequestBytes), absl::OkStatus());
    EXPECT_EQ(GetRejectReason(ProbeAdmission(kMaxSmallRequestBytes + 1)), RejectReason::kQueue);
    EXPECT_EQ(GetRejectReason(ProbeAdmission(128 * kMiB)), RejectReason::kLimit);
  };
  policy_.Submit(running, {}, Job::Deadline::max());
  EXPECT_TRUE(ran);
  EXPECT_EQ(ProbeAdmission(kMiB), absl::OkStatus());
}

TEST_F(OverloadPolicyTest, OnlyOverloadHasARetryDelay) {
  EXPECT_EQ(FailCallAt(MakeRejectionError(RejectReason::kQueue, ""), 0).retry_delay,
            milliseconds(0));
  EXPECT_EQ(FailCallAt(MakeRejectionError(RejectReason::kMemory, ""), 50).retry_delay,
            milliseconds(50));
  for (const RejectReason reason : {RejectReason::kStalled, RejectReason::kStopping}) {
    const Rejection rejection = FailCallAt(MakeRejectionError(reason, ""), 60);
    EXPECT_EQ(rejection.reason, reason);
    EXPECT_FALSE(rejection.retry_delay);
  }
  EXPECT_FALSE(FailCallAt(absl::ResourceExhaustedError(""), 60).retry_delay);
  EXPECT_FALSE(FailCallAt(absl::InvalidArgumentError(""), 60).reason);
}

TEST_F(OverloadPolicyTest, IdlenessResetsTheRetryDelay) {
  const absl::Status overload = MakeRejectionError(RejectReason::kQueue, "");
  FailCallAt(overload, 0);
  policy_.OnIdle();
  EXPECT_EQ(FailCallAt(overload, 50).retry_delay, milliseconds(0));
}

}  // namespace
}  // namespace sparseprep::test
