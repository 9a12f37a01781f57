#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/base/execution_context.h"
#include "core/base/thread_pool.h"

namespace sparseprep {

// Divides [0, count) into equal ranges for the engine's threads. A small job has one range.
class ParallelRanges {
 public:
  // `job_size` is the cost of all elements, in ids.
  ParallelRanges(int32_t count, int64_t job_size, const ExecutionContext& context)
      : count_(count),
        job_size_(std::max<int64_t>(job_size, 1)),
        range_count_(
            std::min<int64_t>(count, job_size_ / context.threads.ComputeTaskSize(job_size_))),
        context_(context) {}

  size_t size() const { return range_count_; }
  int32_t GetBegin(size_t range) const {
    return static_cast<int32_t>(count_ * range / range_count_);
  }

  // Calls `run_range(range, begin, end)` for each range.
  template <class RunRange>
  void Run(const RunRange& run_range) const {
    context_.threads.Run(job_size_, range_count_, [&](size_t range) {
      context_.ThrowIfCancelled();
      run_range(range, GetBegin(range), GetBegin(range + 1));
    });
  }

 private:
  size_t count_;
  int64_t job_size_;
  size_t range_count_;
  const ExecutionContext& context_;
};

}  // namespace sparseprep
