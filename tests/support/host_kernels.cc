#include "tests/support/host_kernels.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <string>
#include <variant>
#include <vector>

#include "core/cuda/driver.h"
#include "core/cuda/kernels/kernels.h"
#include "tests/support/warp_emulator.h"

namespace sparseprep::test {
namespace {

// The `System` of core/cuda/kernels.
class HostSystem {
 public:
  HostSystem(Allocator& allocator, WarpEmulator& warp) : allocator_(allocator), warp_(warp) {}

  void* Allocate(size_t bytes) { return memory_.emplace_back(allocator_.Allocate(bytes)).get(); }

  // Takes indices alternately from both ends, so that no kernel can rely on either order.
  template <class Step>
  static void ForEach(int64_t count, const Step& step) {
    for (int64_t i = 0; i < count; ++i) {
      step(static_cast<int32_t>(i % 2 == 0 ? count - 1 - i / 2 : i / 2));
    }
  }

  template <class Kernel>
  void ForEachWarp(int32_t count, int32_t word_count, const Kernel& kernel) {
    ForEach(count, [&](int32_t index) {
      const std::string error = word_count > cuda::kMaxSharedWordCount
                                    ? "the kernel needs too much shared memory"
                                    : warp_.Run(word_count, [&] { kernel(warp_, index); });
      if (!error.empty()) throw cuda::DeviceError(cuda::DeviceError::Kind::kFault, error);
    });
  }

  template <class T>
  static void ExclusiveSum(T* values, int64_t count) {
    std::exclusive_scan(values, values + count, values, T{0});
  }

  template <class Key>
  static void SortPairs(const Key* keys, Key* sorted_keys, const int32_t* values,
                        int32_t* sorted_values, int32_t count, int key_bits) {
    const uint64_t mask = UINT64_MAX >> (64 - key_bits);
    std::vector<int32_t> order(count);
    std::ranges::iota(order, 0);
    std::ranges::stable_sort(order, {}, [&](int32_t index) { return keys[index] & mask; });
    for (int32_t i = 0; i < count; ++i) {
      sorted_keys[i] = keys[order[i]];
      sorted_values[i] = values[order[i]];
    }
  }

 private:
  Allocator& allocator_;
  WarpEmulator& warp_;
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace

void RunKernelsOnHost(const cuda::Job& job, Allocator& scratch,
                      const std::function<bool(const std::source_location&)>& skip_barrier) {
  // Creating its fibers takes longer than most jobs.
  thread_local WarpEmulator warp;
  warp.skip_barrier = skip_barrier;
  HostSystem system(scratch, warp);
  std::visit([&](const auto& typed_job) { cuda::Execute(system, typed_job); }, job);
}

}  // namespace sparseprep::test
