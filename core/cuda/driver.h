// The engine's interface to a GPU. CUDA implements it; tests implement it on the host, with fault
// injection.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>

#include "absl/status/status.h"
#include "core/cuda/jobs.h"
#include "sparseprep/allocator.h"
#include "sparseprep/device.h"

namespace sparseprep::cuda {

// Any step of a run can fail on the device. The engine catches this, and reruns it on the CPU.
class DeviceError : public std::runtime_error {
 public:
  enum class Kind {
    kOutOfMemory,
    // Different rows had the same fingerprint, as about one pair in 2^64 does.
    kCollision,
    kFault,
  };

  DeviceError(Kind kind, const std::string& what) : runtime_error(what), kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// Throws a kFault error unless `is_valid`. Use it on device outputs that the host computes
// addresses from.
inline void CheckDeviceOutput(bool is_valid) {
  if (!is_valid) {
    throw DeviceError(DeviceError::Kind::kFault, "the device returned an out-of-range index");
  }
}

// Throws a kOutOfMemory error unless kernels can index `count` items in 32 bits.
inline void CheckDeviceCount(int64_t count, const char* name) {
  if (count > INT32_MAX) {
    throw DeviceError(DeviceError::Kind::kOutOfMemory,
                      std::string("the ") + name + " exceeds 2^31 - 1");
  }
}

struct Transfer {
  const void* from;
  void* to;
  size_t bytes;
};

// Durations measured by the device's clock.
struct Elapsed {
  std::chrono::nanoseconds to_device{};
  std::chrono::nanoseconds kernels{};
  std::chrono::nanoseconds from_device{};
};

// A CUDA stream: operations run in submission order, and complete before Finish returns. The host
// buffer of every transfer must stay alive until then. Not thread-safe; any call may throw.
class DeviceStream {
 public:
  virtual ~DeviceStream() = default;

  // Returns uninitialized device memory. It may be released while earlier operations still use it.
  virtual std::shared_ptr<void> Allocate(size_t bytes) = 0;

  virtual void Upload(std::span<const Transfer> transfers) = 0;
  virtual void Launch(const Job& job) = 0;
  virtual void Download(std::span<const Transfer> transfers) = 0;

  // Blocks until all operations complete, and returns the durations of those since the previous
  // call. Even if it throws, no operation is still running.
  virtual Elapsed Finish() = 0;
};

// Thread-safe.
class Driver : public Pinner {
 public:
  virtual std::string name() const = 0;
  virtual std::unique_ptr<DeviceStream> CreateStream() = 0;
  virtual absl::Status TryPin(void* block, size_t bytes) noexcept = 0;

  // Calls TryPin, and records its failure.
  void Pin(void* block, size_t bytes) noexcept final;
  PinFailures pin_failures() const;

 private:
  mutable std::mutex mutex_;
  PinFailures pin_failures_;
};

}  // namespace sparseprep::cuda
