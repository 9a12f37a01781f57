#include "service/server/admission/pushback.h"

#include <cstdint>

#include "gtest/gtest.h"

namespace sparseprep::test {
namespace {

int64_t RejectAndGetDelayMs(Pushback& pushback, int time_ms) {
  return pushback.RecordRejection(Pushback::Clock::time_point(std::chrono::milliseconds(time_ms)))
      .count();
}

TEST(Pushback, DelayEqualsOverloadDurationUpToOneSecond) {
  Pushback pushback;
  for (int elapsed_ms = 0; elapsed_ms <= 1000; elapsed_ms += 50) {
    EXPECT_EQ(RejectAndGetDelayMs(pushback, 7 + elapsed_ms), elapsed_ms);
  }
  EXPECT_EQ(RejectAndGetDelayMs(pushback, 1100), 1000);
}

TEST(Pushback, DelayRestartsAfterTheResetIntervalOrReset) {
  Pushback pushback;
  RejectAndGetDelayMs(pushback, 0);
  EXPECT_EQ(RejectAndGetDelayMs(pushback, 99), 99);
  EXPECT_EQ(RejectAndGetDelayMs(pushback, 199), 0);
  EXPECT_EQ(RejectAndGetDelayMs(pushback, 209), 10);
  pushback.Reset();
  EXPECT_EQ(RejectAndGetDelayMs(pushback, 219), 0);
}

TEST(Pushback, DelayIsNeverNegative) {
  Pushback pushback;
  RejectAndGetDelayMs(pushback, 10);
  EXPECT_EQ(RejectAndGetDelayMs(pushback, 5), 0);
}

}  // namespace
}  // namespace sparseprep::test
