#include "core/cuda/stream_pool.h"

namespace sparseprep::cuda {

std::unique_ptr<DeviceStream> StreamPool::Acquire() {
  const std::lock_guard lock(mutex_);
  if (idle_streams_.empty()) return driver_->CreateStream();
  std::unique_ptr<DeviceStream> stream = std::move(idle_streams_.back());
  idle_streams_.pop_back();
  return stream;
}

void StreamPool::Release(std::unique_ptr<DeviceStream> stream) {
  const std::lock_guard lock(mutex_);
  idle_streams_.push_back(std::move(stream));
}

absl::Status StreamPool::RecordError(const DeviceError& error) {
  if (error.kind() == DeviceError::Kind::kOutOfMemory) {
    return absl::ResourceExhaustedError(error.what());
  }
  if (error.kind() == DeviceError::Kind::kCollision) return absl::AbortedError(error.what());
  absl::Status fault = absl::InternalError(error.what());
  const std::lock_guard lock(mutex_);
  fault_.Update(fault);
  return fault;
}

absl::Status StreamPool::fault() const {
  const std::lock_guard lock(mutex_);
  return fault_;
}

}  // namespace sparseprep::cuda
