#pragma once

#include <cuda_runtime_api.h>

#include "core/cuda/jobs.h"
#include "sparseprep/allocator.h"

namespace sparseprep::cuda {

// Throws a DeviceError that names `call`, unless `error` is cudaSuccess.
void CheckCudaCall(cudaError_t error, const char* call);

// Enqueues the job's kernels on `stream`. `scratch` must allocate in the order of that stream.
void LaunchKernels(const Job& job, cudaStream_t stream, Allocator& scratch);

}  // namespace sparseprep::cuda
