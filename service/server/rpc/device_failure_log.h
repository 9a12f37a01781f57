#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "service/common/log.h"
#include "sparseprep/device.h"

namespace sparseprep {

// Logs the GPU failures that do not fail a call. Warnings are rate-limited. Thread-safe.
class DeviceFailureLog {
 public:
  // `gpu` may be null.
  explicit DeviceFailureLog(std::shared_ptr<const Device> gpu) : gpu_(std::move(gpu)) {}

  // `reason` is a request's `DeviceReport::fallback`.
  void LogFallback(const absl::Status& reason) {
    if (reason.ok()) return;
    if (absl::IsInternal(reason)) {
      LogError(absl::StrCat("the GPU faulted, so all later requests run on the CPU: ",
                            reason.message()));
    } else if (fallback_throttle_.TryAcquire()) {
      LogWarning(
          absl::StrCat("a request failed on the GPU and fell back to the CPU: ", reason.message()));
    }
  }

  // Logs if the device's pin failure count has increased since the last logged one.
  void LogPinFailures(LogThrottle::Clock::time_point now = LogThrottle::Clock::now()) {
    if (!gpu_) return;
    const PinFailures failures = gpu_->pin_failures();
    // After a fault, pinning fails too, but nothing is transferred.
    if (failures.count <= logged_pin_failure_count_ || !gpu_->fault().ok()) return;
    if (!pin_throttle_.TryAcquire(now)) return;
    logged_pin_failure_count_ = failures.count;
    LogWarning(absl::StrCat(
        "cannot pin host memory, so GPU transfers are slower: ", failures.last_error.message(),
        " (failures since start-up: ", failures.count,
        "). Free host memory or lower --memory-budget; in a virtual machine or sandbox, check that "
        "it supports cudaHostRegister"));
  }

 private:
  const std::shared_ptr<const Device> gpu_;
  LogThrottle fallback_throttle_;
  LogThrottle pin_throttle_;
  std::atomic<int64_t> logged_pin_failure_count_ = 0;
};

}  // namespace sparseprep
