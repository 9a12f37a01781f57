#include "core/cuda/driver.h"

#include <utility>

namespace sparseprep::cuda {

void Driver::Pin(void* block, size_t bytes) noexcept {
  absl::Status status = TryPin(block, bytes);
  if (status.ok()) return;
  const std::lock_guard lock(mutex_);
  ++pin_failures_.count;
  pin_failures_.last_error = std::move(status);
}

PinFailures Driver::pin_failures() const {
  const std::lock_guard lock(mutex_);
  return pin_failures_;
}

}  // namespace sparseprep::cuda
