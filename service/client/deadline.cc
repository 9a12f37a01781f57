#include "service/client/deadline.h"

#include <ctime>
#include <utility>

namespace sparseprep {
namespace {

// A suspension is detected as a wait that returns late, so each wait must be short.
constexpr Seconds kMaxWaitSlice{0.1};

// A shorter delay is treated as scheduling latency.
constexpr Seconds kMinSuspension{0.25};

// Reading the CPU clock adds 5% to a small call, so a recent reading is reused. The error is small
// beside kMinSuspension.
Seconds GetThreadCpuTime(std::chrono::steady_clock::time_point now) {
  thread_local std::chrono::steady_clock::time_point read_at;
  thread_local timespec time{};
  if (now - read_at > kMinSuspension / 10) {
    read_at = now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

Deadline::Deadline(Seconds timeout)
    : timeout_(timeout),
      last_update_(std::chrono::steady_clock::now()),
      last_cpu_time_(GetThreadCpuTime(last_update_)) {}

Seconds Deadline::GetElapsedTime() const {
  UpdateClock(Seconds::zero());
  return elapsed_;
}

bool Deadline::Wait(absl::FunctionRef<bool(Seconds)> wait_for, Seconds max_wait) const {
  const Seconds end = std::min(timeout_, GetElapsedTime() + max_wait);
  do {
    const Seconds slice = std::clamp(end - elapsed_, Seconds::zero(), kMaxWaitSlice);
    const bool done = wait_for(slice);
    UpdateClock(slice);
    if (done) return true;
  } while (elapsed_ < end);
  return false;
}

void Deadline::UpdateClock(Seconds requested_wait) const {
  const auto now = std::chrono::steady_clock::now();
  const Seconds interval = now - std::exchange(last_update_, now);
  elapsed_ += interval;
  const Seconds cpu_time = GetThreadCpuTime(now);
  // A forked child's CPU clock restarts from zero.
  const Seconds busy =
      std::max(cpu_time - std::exchange(last_cpu_time_, cpu_time), Seconds::zero());
  const Seconds idle = interval - busy;
  if (idle - requested_wait <= kMinSuspension) return;
  elapsed_ -= idle;
  suspended_ += idle;
}

}  // namespace sparseprep
