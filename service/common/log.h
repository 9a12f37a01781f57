#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace sparseprep {

// Logs are written to stderr. Pass client-supplied text through Quote. Never log ids, or an error
// message that may contain one.

enum class LogFormat { kText, kJson };

// `level` is debug, info, warning, error or off.
void StartLogging(const std::string& level, LogFormat format);

bool IsDebugLogEnabled();
void LogDebug(std::string_view message);
void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
void LogError(std::string_view message);

// Returns `text` as a JSON string literal, including the quotes.
std::string ToJsonString(std::string_view text);

// Rate-limits a log message to one event per second, so that clients cannot flood the log.
// Thread-safe.
class LogThrottle {
 public:
  using Clock = std::chrono::steady_clock;

  // If this event should be logged, returns the number of events suppressed since the last logged
  // one. Otherwise returns nullopt.
  std::optional<int64_t> TryAcquire(Clock::time_point now = Clock::now()) {
    const std::lock_guard lock(mutex_);
    if (now < next_allowed_time_) {
      ++suppressed_count_;
      return std::nullopt;
    }
    next_allowed_time_ = now + std::chrono::seconds(1);
    return std::exchange(suppressed_count_, 0);
  }

 private:
  std::mutex mutex_;
  Clock::time_point next_allowed_time_;
  int64_t suppressed_count_ = 0;
};

}  // namespace sparseprep
