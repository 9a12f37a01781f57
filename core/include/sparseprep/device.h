// A GPU for an engine to run on.
//
//   absl::StatusOr<std::shared_ptr<Device>> gpu = OpenCuda(0);
//   Engine engine({.threads = 4, .device = *gpu});
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "sparseprep/allocator.h"
#include "sparseprep/timings.h"

namespace sparseprep {

namespace cuda {
class Driver;
class StreamPool;
}  // namespace cuda

// The host memory blocks that a device could not page-lock. Their transfers are slower.
struct PinFailures {
  int64_t count = 0;
  absl::Status last_error;
};

// Thread-safe. Each concurrent run has its own CUDA stream, so the transfers of one run overlap the
// kernels of another.
class Device {
 public:
  // Runs a self-check that uses every kernel, and fails unless its results equal the CPU's.
  static absl::StatusOr<std::shared_ptr<Device>> Open(std::shared_ptr<cuda::Driver> driver);
  ~Device();

  // The model name, such as "NVIDIA H100 80GB HBM3".
  std::string name() const;

  // Returns OK until the device faults. After a fault, engines run every request on the CPU.
  absl::Status fault() const;

  std::shared_ptr<Pinner> pinner() const;
  // The failures of `pinner()` since the device was opened.
  PinFailures pin_failures() const;

  cuda::StreamPool& stream_pool() const { return *stream_pool_; }

 private:
  explicit Device(std::shared_ptr<cuda::Driver> driver);

  std::unique_ptr<cuda::StreamPool> stream_pool_;
};

// Opens the CUDA GPU `index`, or returns FAILED_PRECONDITION with the reason. Requires linking
// `sparseprep::cuda`.
absl::StatusOr<std::shared_ptr<Device>> OpenCuda(int index);

// The device statistics of one run.
struct DeviceReport {
  // Whether the device executed the run.
  bool used = false;
  // Why the run fell back to the CPU: RESOURCE_EXHAUSTED if device memory ran out, INTERNAL for a
  // device fault, or ABORTED if `dedup` found two different rows with the same 64-bit fingerprint.
  absl::Status fallback;

  int64_t bytes_to_device = 0;
  int64_t bytes_from_device = 0;
  // The total execution time of the kernels.
  Timings::Duration in_kernels{};
};

}  // namespace sparseprep
