#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace sparseprep {

// Runs the tasks of large jobs in parallel. Thread-safe; concurrent jobs share the same threads.
class ThreadPool {
 public:
  ThreadPool(int thread_count, int64_t min_task_size);
  ~ThreadPool();

  // Returns the task size for a job, or `job_size` if the job should run on one thread.
  int64_t ComputeTaskSize(int64_t job_size) const;

  // Runs `task` for each index below `task_count`. A small job runs on the calling thread.
  void Run(int64_t job_size, size_t task_count, absl::FunctionRef<void(size_t)> task) const;

 private:
  bool ShouldParallelize(int64_t job_size) const;

  struct Arena;
  std::unique_ptr<Arena> arena_;
  int thread_count_;
  int64_t min_task_size_;
};

}  // namespace sparseprep
