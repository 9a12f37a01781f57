// CUB's device-wide algorithms. They are compiled apart from the kernels, because they take much
// longer to compile and rarely change.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace sparseprep::cuda {

// As in CUB, a call with null `scratch` only sets `scratch_bytes`.

// Replaces each value with the sum of those before it. T is int32_t or uint64_t.
template <class T>
cudaError_t ExclusiveSum(void* scratch, size_t& scratch_bytes, T* values, uint32_t count,
                         cudaStream_t stream);

// Sorts stably by the low `key_bits` bits of each key. Key is uint32_t or uint64_t.
template <class Key>
cudaError_t SortPairs(void* scratch, size_t& scratch_bytes, const Key* keys, Key* sorted_keys,
                      const int32_t* values, int32_t* sorted_values, int32_t count, int key_bits,
                      cudaStream_t stream);

}  // namespace sparseprep::cuda
