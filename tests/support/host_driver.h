#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <source_location>
#include <string>

#include "core/cuda/driver.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {

// Emulates a GPU on the host, running the real kernels on emulated warps. It has the
// worst behaviour that a GPU is allowed: work is deferred until Finish, threads run out of order,
// new memory contains garbage, and a job that points outside device memory causes a fault.
class HostDriver final : public cuda::Driver {
 public:
  std::string name() const override { return "the host"; }
  std::unique_ptr<cuda::DeviceStream> CreateStream() override;
  absl::Status TryPin(void* block, size_t bytes) noexcept override;
  void Unpin(void* block) noexcept override;

  // Fault injection hooks. Set them only while no run is in progress.

  // Called at the start of every driver call that can fail. It may throw a DeviceError.
  std::function<void()> before_call = [] {};
  // These may modify a job before it runs, or its results afterwards.
  std::function<void(cuda::Job&)> before_job = [](cuda::Job&) {};
  std::function<void(const cuda::Job&)> after_job = [](const cuda::Job&) {};
  // If set, a warp barrier for which this returns true does nothing.
  std::function<bool(const std::source_location&)> skip_barrier;
  absl::Status pin_status;

  // Called with the host address and the size in bytes of each transfer.
  std::function<void(const void*, size_t)> before_transfer = [](const void*, size_t) {};

  StrictAllocator memory;
  std::atomic<int64_t> streams_created = 0;
  // The number of times that a stream has waited for its operations.
  std::atomic<int64_t> wait_count = 0;
  std::atomic<int64_t> pinned_blocks = 0;
};

}  // namespace sparseprep::test
