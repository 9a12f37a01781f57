// The Driver for a real GPU. CUDA's runtime is linked statically and loads the driver's library on
// first use, so a program that never opens a GPU runs without one.
#include <cuda_runtime_api.h>

#include <chrono>
#include <deque>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/cuda/driver.h"
#include "core/cuda/launch.h"
#include "sparseprep/device.h"

#define SP_CUDA(function, ...) CheckCudaCall(function(__VA_ARGS__), #function)

namespace sparseprep {
namespace cuda {
namespace {

// Ignores the error of a non-essential call. CUDA keeps a thread's last error until it is read, and
// a later launch would report it as its own. Every later call returns a device fault again, so none
// is lost.
void ClearError(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
}

template <auto kDestroy>
struct Destroy {
  template <class Handle>
  void operator()(Handle* handle) const {
    ClearError(kDestroy(handle));
  }
};

using OwnedStream = std::unique_ptr<CUstream_st, Destroy<cudaStreamDestroy>>;
using OwnedEvent = std::unique_ptr<CUevent_st, Destroy<cudaEventDestroy>>;
using OwnedPool = std::unique_ptr<CUmemPoolHandle_st, Destroy<cudaMemPoolDestroy>>;

OwnedEvent CreateEvent(unsigned flags = cudaEventDefault) {
  cudaEvent_t event = nullptr;
  SP_CUDA(cudaEventCreateWithFlags, &event, flags);
  return OwnedEvent(event);
}

class CudaStream final : public DeviceStream, public Allocator {
 public:
  CudaStream(int device, cudaMemPool_t pool) : device_(device), pool_(pool) {
    SP_CUDA(cudaSetDevice, device_);
    cudaStream_t stream = nullptr;
    SP_CUDA(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
    stream_.reset(stream);
    completion_ = CreateEvent(cudaEventBlockingSync | cudaEventDisableTiming);
  }

  std::shared_ptr<void> Allocate(size_t bytes) override {
    SP_CUDA(cudaSetDevice, device_);
    void* block = nullptr;
    // Kernels treat a null output as not requested, so an empty output also needs an address.
    SP_CUDA(cudaMallocFromPoolAsync, &block, std::max<size_t>(bytes, 1), pool_, stream_.get());
    return {block, [this](void* address) {
              const cudaError_t error = cudaFreeAsync(address, stream_.get());
              if (error != cudaSuccess) free_error_ = error;
            }};
  }

  void Upload(std::span<const Transfer> transfers) override {
    RecordInterval(&Elapsed::to_device, [&] { Copy(transfers, cudaMemcpyHostToDevice); });
  }

  void Launch(const Job& job) override {
    RecordInterval(&Elapsed::kernels, [&] { LaunchKernels(job, stream_.get(), *this); });
  }

  void Download(std::span<const Transfer> transfers) override {
    RecordInterval(&Elapsed::from_device, [&] { Copy(transfers, cudaMemcpyDeviceToHost); });
  }

  Elapsed Finish() override {
    const size_t interval_count = std::exchange(pending_interval_count_, 0);
    if (std::exchange(is_busy_, false)) WaitForCompletion();
    CheckCudaCall(std::exchange(free_error_, cudaSuccess), "cudaFreeAsync");
    Elapsed elapsed;
    for (size_t i = 0; i < interval_count; ++i) {
      const Interval& interval = intervals_[i];
      float milliseconds = 0;
      SP_CUDA(cudaEventElapsedTime, &milliseconds, interval.start.get(), interval.end.get());
      elapsed.*interval.total += std::chrono::round<std::chrono::nanoseconds>(
          std::chrono::duration<double, std::milli>(milliseconds));
    }
    return elapsed;
  }

 private:
  struct Interval {
    OwnedEvent start = CreateEvent();
    OwnedEvent end = CreateEvent();
    std::chrono::nanoseconds Elapsed::* total = nullptr;
  };

  // cudaStreamSynchronize spins, unless a flag is set for the whole process, which a trainer may
  // share. After the event, it returns at once with the stream's error.
  void WaitForCompletion() {
    ClearError(cudaEventRecord(completion_.get(), stream_.get()));
    ClearError(cudaEventSynchronize(completion_.get()));
    SP_CUDA(cudaStreamSynchronize, stream_.get());
  }

  template <class Work>
  void RecordInterval(std::chrono::nanoseconds Elapsed::* total, const Work& work) {
    SP_CUDA(cudaSetDevice, device_);
    if (pending_interval_count_ == intervals_.size()) intervals_.emplace_back();
    Interval& interval = intervals_[pending_interval_count_];
    interval.total = total;
    is_busy_ = true;
    SP_CUDA(cudaEventRecord, interval.start.get(), stream_.get());
    work();
    SP_CUDA(cudaEventRecord, interval.end.get(), stream_.get());
    ++pending_interval_count_;
  }

  void Copy(std::span<const Transfer> transfers, cudaMemcpyKind direction) {
    for (const Transfer& transfer : transfers) {
      SP_CUDA(cudaMemcpyAsync, transfer.to, transfer.from, transfer.bytes, direction,
              stream_.get());
    }
  }

  const int device_;
  cudaMemPool_t pool_;
  OwnedStream stream_;
  OwnedEvent completion_;
  // Whether a transfer or a kernel was submitted since the last Finish.
  bool is_busy_ = false;
  // Events are reused: only the first `pending_interval_count_` intervals have unread timings.
  std::deque<Interval> intervals_;
  size_t pending_interval_count_ = 0;
  cudaError_t free_error_ = cudaSuccess;
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int device) : device_(device) {
    SP_CUDA(cudaSetDevice, device_);
    cudaDeviceProp properties{};
    SP_CUDA(cudaGetDeviceProperties, &properties, device_);
    name_ = properties.name;

    cudaMemPoolProps options{};
    options.allocType = cudaMemAllocationTypePinned;
    options.location.type = cudaMemLocationTypeDevice;
    options.location.id = device_;
    cudaMemPool_t pool = nullptr;
    SP_CUDA(cudaMemPoolCreate, &pool, &options);
    pool_.reset(pool);
    // The pool releases idle memory above this threshold, because a trainer may share the GPU.
    uint64_t release_threshold_bytes = properties.totalGlobalMem / 8;
    SP_CUDA(cudaMemPoolSetAttribute, pool, cudaMemPoolAttrReleaseThreshold,
            &release_threshold_bytes);
  }

  std::string name() const override { return name_; }

  std::unique_ptr<DeviceStream> CreateStream() override {
    return std::make_unique<CudaStream>(device_, pool_.get());
  }

  // Registered memory remains ordinary host memory, so the CPU can still use it after a fault.
  absl::Status TryPin(void* block, size_t bytes) noexcept override {
    ClearError(cudaSetDevice(device_));
    const cudaError_t error = cudaHostRegister(block, bytes, cudaHostRegisterDefault);
    if (error == cudaSuccess) return absl::OkStatus();
    ClearError(error);
    return absl::ResourceExhaustedError(
        absl::StrCat("cudaHostRegister of ", bytes, " bytes: ", cudaGetErrorString(error)));
  }

  void Unpin(void* block) noexcept override {
    ClearError(cudaSetDevice(device_));
    ClearError(cudaHostUnregister(block));
  }

 private:
  const int device_;
  std::string name_;
  OwnedPool pool_;
};

absl::Status CheckDevicePresent(int index) {
  int version = 0;
  SP_CUDA(cudaDriverGetVersion, &version);
  if (version == 0) return absl::FailedPreconditionError("no NVIDIA driver is installed");
  int count = 0;
  SP_CUDA(cudaGetDeviceCount, &count);
  if (index >= 0 && index < count) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("there is no GPU ", index, "; CUDA sees ", count));
}

}  // namespace

void CheckCudaCall(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return;
  ClearError(error);
  using Kind = DeviceError::Kind;
  throw DeviceError(error == cudaErrorMemoryAllocation ? Kind::kOutOfMemory : Kind::kFault,
                    absl::StrCat(call, ": ", cudaGetErrorString(error)));
}

}  // namespace cuda

absl::StatusOr<std::shared_ptr<Device>> OpenCuda(int index) {
  try {
    if (absl::Status status = cuda::CheckDevicePresent(index); !status.ok()) return status;
    return Device::Open(std::make_shared<cuda::CudaDriver>(index));
  } catch (const cuda::DeviceError& error) {
    return absl::FailedPreconditionError(error.what());
  }
}

}  // namespace sparseprep
