#pragma once

#include <functional>
#include <source_location>

#include "core/cuda/jobs.h"
#include "sparseprep/allocator.h"

namespace sparseprep::test {

// Runs the job's kernels on the calling thread, and throws a DeviceError if a WarpEmulator reports
// an error. `skip_barrier` is as in that class.
void RunKernelsOnHost(const cuda::Job& job, Allocator& scratch,
                      const std::function<bool(const std::source_location&)>& skip_barrier);

}  // namespace sparseprep::test
