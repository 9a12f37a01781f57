// Adds a device to engine_library.cc's interface, for bench/gpu/device.py.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include "bench/job.h"
#include "core/cuda/driver.h"
#include "core/cuda/stream_pool.h"
#include "sparseprep/engine.h"
#include "tests/support/host_driver.h"

namespace sparseprep::bench {

struct ReportView {
  int64_t bytes_to_device;
  int64_t bytes_from_device;
  double kernel_seconds;
};

namespace {

thread_local DeviceReport last_report;

template <class T>
Array<T> CopyArray(Allocator& allocator, const Array<T>& array) {
  Buffer<T> copy(allocator, array.size());
  std::ranges::copy(array, copy.data());
  return std::move(copy).Finish();
}

// Forwards every call to `stream`, but partitions by sorting where a job requests tiles.
class SortingStream final : public cuda::DeviceStream {
 public:
  explicit SortingStream(std::unique_ptr<DeviceStream> stream) : stream_(std::move(stream)) {}

  std::shared_ptr<void> Allocate(size_t bytes) override { return stream_->Allocate(bytes); }
  void Upload(std::span<const cuda::Transfer> transfers) override { stream_->Upload(transfers); }
  void Download(std::span<const cuda::Transfer> transfers) override {
    stream_->Download(transfers);
  }
  cuda::Elapsed Finish() override { return stream_->Finish(); }

  void Launch(const cuda::Job& job) override {
    cuda::Job modified_job = job;
    auto* partition = std::get_if<cuda::PartitionJob>(&modified_job);
    if (partition != nullptr && partition->method == cuda::PartitionMethod::kTiles) {
      partition->method = cuda::PartitionMethod::kSort;
    }
    stream_->Launch(modified_job);
  }

 private:
  std::unique_ptr<DeviceStream> stream_;
};

class SortingDriver final : public cuda::Driver {
 public:
  explicit SortingDriver(std::shared_ptr<Driver> driver) : driver_(std::move(driver)) {}

  std::string name() const override { return driver_->name(); }
  std::unique_ptr<cuda::DeviceStream> CreateStream() override {
    return std::make_unique<SortingStream>(driver_->CreateStream());
  }
  absl::Status TryPin(void* block, size_t bytes) noexcept override {
    return driver_->TryPin(block, bytes);
  }
  void Unpin(void* block) noexcept override { driver_->Unpin(block); }

 private:
  std::shared_ptr<Driver> driver_;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Creates an engine on the first GPU. If `on_host` is set, the kernels run on the CPU instead. If
// `force_sort` is set, every partition uses the sort.
Engine* CreateDeviceEngine(bool on_host, int thread_count, bool force_sort) {
  absl::StatusOr<std::shared_ptr<Device>> device =
      on_host ? Device::Open(std::make_shared<test::HostDriver>()) : OpenCuda(0);
  if (device.ok() && force_sort) {
    device = Device::Open(std::make_shared<SortingDriver>((*device)->stream_pool().driver()));
  }
  if (!RecordStatus(device.status())) return nullptr;
  return new Engine(
      {.threads = thread_count, .max_output_bytes = kMaxOutputBytes, .device = *device});
}

// Makes later runs of `job` use `engine`, and fail if they fall back to the CPU. Copies the ids to
// pinned memory, into which the server would have decoded them.
void BindJobToDevice(Job* job, const Engine* engine) {
  for (Batch& batch : job->batches) {
    std::visit([&](auto& ids) { ids = CopyArray(engine->allocator(), ids); }, batch.values);
  }
  job->run = [engine](const Job& self) -> absl::StatusOr<Result> {
    last_report = {};
    absl::StatusOr<Result> result =
        engine->Run(self.program, self.batches, {.device_report = &last_report});
    if (!last_report.fallback.ok()) return last_report.fallback;
    if (result.ok() && last_report.bytes_from_device == 0) {
      return absl::InternalError("the run did not use the device: bytes_from_device is 0");
    }
    return result;
  };
}

// Stores the report of this thread's last run in `view`.
void GetLastReport(ReportView* view) {
  *view = {.bytes_to_device = last_report.bytes_to_device,
           .bytes_from_device = last_report.bytes_from_device,
           .kernel_seconds = std::chrono::duration<double>(last_report.in_kernels).count()};
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace sparseprep::bench
