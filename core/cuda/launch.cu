// The System and the Warp of a real GPU, which core/cuda/kernels/primitives.h describes.
#include "core/cuda/launch.h"

#include <algorithm>
#include <memory>
#include <variant>
#include <vector>

#include "core/cuda/device_algorithms.h"
#include "core/cuda/kernels/kernels.h"

namespace sparseprep::cuda {

constexpr int kThreadsPerBlock = 256;
constexpr int kMaxWarpsPerBlock = 4;
// This allows each thread 64 registers.
constexpr int kMinBlocksPerMultiprocessor = 8;

extern __shared__ int32_t shared_words[];

class CudaWarp {
 public:
  __device__ explicit CudaWarp(int32_t first_word) : words_(shared_words + first_word) {}

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static uint32_t Ballot(bool predicate) { return __ballot_sync(~0U, predicate); }
  __device__ static void Sync() { __syncwarp(); }

  __device__ int32_t Load(int32_t word) const { return words_[word]; }
  __device__ void Store(int32_t word, int32_t value) const { words_[word] = value; }
  __device__ void AtomicIncrement(int32_t word) const { atomicAdd(words_ + word, 1); }
  __device__ void AtomicOr(int32_t word, uint32_t bits) const { atomicOr(words_ + word, bits); }

 private:
  int32_t* words_;
};

template <class Step>
__global__ void __launch_bounds__(kThreadsPerBlock)
    RunThreads(uint32_t count, const __grid_constant__ Step step) {
  const uint32_t index = blockIdx.x * kThreadsPerBlock + threadIdx.x;
  if (index < count) step(static_cast<int32_t>(index));
}

template <class Kernel>
__global__ void __launch_bounds__(kMaxWarpsPerBlock* kWarpSize, kMinBlocksPerMultiprocessor)
    RunWarps(int32_t count, int32_t word_count, const __grid_constant__ Kernel kernel) {
  // The shuffle tells the compiler that the index is the same in all lanes.
  const int32_t warp_in_block = __shfl_sync(~0U, threadIdx.x / kWarpSize, 0);
  const int32_t index = blockIdx.x * (blockDim.x / kWarpSize) + warp_in_block;
  CudaWarp warp(warp_in_block * word_count);
  if (index < count) kernel(warp, index);
}

class CudaSystem {
 public:
  CudaSystem(cudaStream_t stream, Allocator& scratch) : stream_(stream), scratch_(scratch) {}

  void* Allocate(size_t bytes) { return memory_.emplace_back(scratch_.Allocate(bytes)).get(); }

  template <class Step>
  void ForEach(int64_t count, const Step& step) {
    if (count == 0) return;
    RunThreads<<<(count - 1) / kThreadsPerBlock + 1, kThreadsPerBlock, 0, stream_>>>(count, step);
    CheckCudaCall(cudaGetLastError(), "launching a kernel");
  }

  template <class Kernel>
  void ForEachWarp(int32_t count, int32_t word_count, const Kernel& kernel) {
    if (count == 0) return;
    const int warp_count = std::clamp(kMaxSharedWordCount / word_count, 1, kMaxWarpsPerBlock);
    RunWarps<<<(count - 1) / warp_count + 1, warp_count * kWarpSize,
               warp_count * word_count * sizeof(int32_t), stream_>>>(count, word_count, kernel);
    CheckCudaCall(cudaGetLastError(), "launching a kernel");
  }

  template <class T>
  void ExclusiveSum(T* values, int64_t count) {
    RunAlgorithm("a prefix sum", [&](void* scratch, size_t& bytes) {
      return cuda::ExclusiveSum(scratch, bytes, values, count, stream_);
    });
  }

  template <class Key>
  void SortPairs(const Key* keys, Key* sorted_keys, const int32_t* values, int32_t* sorted_values,
                 int32_t count, int key_bits) {
    RunAlgorithm("a sort", [&](void* scratch, size_t& bytes) {
      return cuda::SortPairs(scratch, bytes, keys, sorted_keys, values, sorted_values, count,
                             key_bits, stream_);
    });
  }

 private:
  template <class Algorithm>
  void RunAlgorithm(const char* name, const Algorithm& algorithm) {
    size_t bytes = 0;
    CheckCudaCall(algorithm(nullptr, bytes), name);
    const std::shared_ptr<void> scratch = scratch_.Allocate(bytes);
    CheckCudaCall(algorithm(scratch.get(), bytes), name);
  }

  cudaStream_t stream_;
  Allocator& scratch_;
  std::vector<std::shared_ptr<void>> memory_;
};

void LaunchKernels(const Job& job, cudaStream_t stream, Allocator& scratch) {
  CudaSystem system(stream, scratch);
  std::visit([&](const auto& typed_job) { Execute(system, typed_job); }, job);
}

}  // namespace sparseprep::cuda
