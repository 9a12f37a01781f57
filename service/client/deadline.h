#pragma once

#include <algorithm>
#include <chrono>

#include "absl/functional/function_ref.h"

namespace sparseprep {

using Seconds = std::chrono::duration<double>;

// Clamps `duration` to a year, so that a value such as Seconds::max() does not overflow the clock.
template <class Clock>
auto GetTimeAfter(Seconds duration) {
  const auto clamped = std::clamp<Seconds>(duration, Seconds::zero(), std::chrono::years(1));
  return Clock::now() + std::chrono::duration_cast<typename Clock::duration>(clamped);
}

// The end of a call's timeout, on a clock that stops while this process is suspended, as by
// SIGSTOP or a debugger. Only the thread that constructs it may use it.
class Deadline {
 public:
  explicit Deadline(Seconds timeout);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;

  Seconds GetElapsedTime() const;
  Seconds GetRemainingTime() const { return timeout_ - GetElapsedTime(); }

  // The total of the suspensions detected so far.
  Seconds suspended_time() const { return suspended_; }

  // Calls `wait_for` with short timeouts until it returns true. Returns false if the deadline or
  // `max_wait` expires first. Time that the thread spends blocked elsewhere counts as a suspension.
  bool Wait(absl::FunctionRef<bool(Seconds)> wait_for, Seconds max_wait = Seconds::max()) const;

 private:
  // Accounts for the time since the last update, of which `requested_wait` was meant to be idle.
  void UpdateClock(Seconds requested_wait) const;

  const Seconds timeout_;
  mutable std::chrono::steady_clock::time_point last_update_;
  mutable Seconds last_cpu_time_;
  mutable Seconds elapsed_{};
  mutable Seconds suspended_{};
};

}  // namespace sparseprep
