#pragma once

#include <chrono>
#include <mutex>
#include <optional>

namespace sparseprep {

// Computes the retry delay that the server sends with an overload rejection. Thread-safe.
//
// A client's backoff restarts with each call, so under sustained overload rejections would consume
// much of the server's CPU time. An overload is likely to continue for as long as it has lasted, so
// the delay is its duration so far: almost zero in a burst, and at most one second.
class Pushback {
 public:
  using Clock = std::chrono::steady_clock;

  // Returns the retry delay for a call that is rejected at `now`.
  std::chrono::milliseconds RecordRejection(Clock::time_point now);

  // Ends the current overload. Call it when the server has no active calls.
  void Reset();

 private:
  std::mutex mutex_;
  std::optional<Clock::time_point> overloaded_since_;
  Clock::time_point last_rejection_time_;
};

}  // namespace sparseprep
