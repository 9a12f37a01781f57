#include "core/cuda/device_algorithms.h"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace sparseprep::cuda {

template <class T>
cudaError_t ExclusiveSum(void* scratch, size_t& scratch_bytes, T* values, uint32_t count,
                         cudaStream_t stream) {
  return cub::DeviceScan::ExclusiveSum(scratch, scratch_bytes, values, count, stream);
}

template <class Key>
cudaError_t SortPairs(void* scratch, size_t& scratch_bytes, const Key* keys, Key* sorted_keys,
                      const int32_t* values, int32_t* sorted_values, int32_t count, int key_bits,
                      cudaStream_t stream) {
  return cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, keys, sorted_keys, values,
                                         sorted_values, count, 0, key_bits, stream);
}

template cudaError_t ExclusiveSum(void*, size_t&, int32_t*, uint32_t, cudaStream_t);
template cudaError_t ExclusiveSum(void*, size_t&, uint64_t*, uint32_t, cudaStream_t);
template cudaError_t SortPairs(void*, size_t&, const uint32_t*, uint32_t*, const int32_t*, int32_t*,
                               int32_t, int, cudaStream_t);
template cudaError_t SortPairs(void*, size_t&, const uint64_t*, uint64_t*, const int32_t*, int32_t*,
                               int32_t, int, cudaStream_t);

}  // namespace sparseprep::cuda
