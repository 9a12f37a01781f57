#include "service/server/admission/pushback.h"

#include <algorithm>

namespace sparseprep {
namespace {

constexpr std::chrono::milliseconds kMaxRetryDelay{1000};

// Rejections at least this far apart have a negligible cost, and count as separate overloads.
constexpr std::chrono::milliseconds kOverloadResetInterval{100};

}  // namespace

std::chrono::milliseconds Pushback::RecordRejection(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  if (!overloaded_since_ || now - last_rejection_time_ >= kOverloadResetInterval) {
    overloaded_since_ = now;
  }
  last_rejection_time_ = now;
  // The difference can be negative, since callers read the clock before they lock `mutex_`.
  return std::clamp(std::chrono::floor<std::chrono::milliseconds>(now - *overloaded_since_), {},
                    kMaxRetryDelay);
}

void Pushback::Reset() {
  const std::lock_guard lock(mutex_);
  overloaded_since_.reset();
}

}  // namespace sparseprep
