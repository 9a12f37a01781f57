#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/cuda/driver.h"

namespace sparseprep::cuda {

// A device's streams, one for each Engine::Run call in progress, and its fault status. Thread-safe.
class StreamPool {
 public:
  explicit StreamPool(std::shared_ptr<Driver> driver) : driver_(std::move(driver)) {}

  std::unique_ptr<DeviceStream> Acquire();
  // `stream` must be idle.
  void Release(std::unique_ptr<DeviceStream> stream);

  // Converts `error` to a status. A fault is recorded permanently, because CUDA cannot recover
  // within a process.
  absl::Status RecordError(const DeviceError& error);
  absl::Status fault() const;

  const std::shared_ptr<Driver>& driver() const { return driver_; }

 private:
  const std::shared_ptr<Driver> driver_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<DeviceStream>> idle_streams_;
  absl::Status fault_;
};

}  // namespace sparseprep::cuda
