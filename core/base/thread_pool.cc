#include "core/base/thread_pool.h"

#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <future>
#include <vector>

#include "absl/base/config.h"

namespace sparseprep {

#ifndef ABSL_HAVE_THREAD_SANITIZER

struct ThreadPool::Arena {
  // oneTBB otherwise starts no more threads than there are cores, and prints a warning.
  explicit Arena(int thread_count)
      : parallelism_limit(tbb::global_control::max_allowed_parallelism,
                          std::max(thread_count, tbb::info::default_concurrency())),
        arena(thread_count) {}

  void Run(size_t task_count, absl::FunctionRef<void(size_t)> task) {
    arena.execute([&] { tbb::parallel_for(size_t{0}, task_count, task); });
  }

  tbb::global_control parallelism_limit;
  tbb::task_arena arena;
};

#else

// ThreadSanitizer cannot see the synchronization inside a prebuilt oneTBB, and would report a race
// for every task. std::async has the same ordering: a fork, a join, and none between tasks.
struct ThreadPool::Arena {
  explicit Arena(int count) : thread_count(count) {}

  void Run(size_t task_count, absl::FunctionRef<void(size_t)> task) const {
    const size_t step = std::min<size_t>(thread_count, task_count);
    std::vector<std::future<void>> workers;
    for (size_t first = 0; first < step; ++first) {
      workers.push_back(std::async(std::launch::async, [=] {
        for (size_t i = first; i < task_count; i += step) task(i);
      }));
    }
    for (std::future<void>& worker : workers) worker.get();
  }

  int thread_count;
};

#endif

ThreadPool::ThreadPool(int thread_count, int64_t min_task_size)
    : thread_count_(std::max(thread_count, 1)),
      min_task_size_(std::max<int64_t>(min_task_size, 1)) {
  if (thread_count_ > 1) arena_ = std::make_unique<Arena>(thread_count_);
}

ThreadPool::~ThreadPool() = default;

bool ThreadPool::ShouldParallelize(int64_t job_size) const {
  return thread_count_ > 1 && job_size / 2 >= min_task_size_;
}

int64_t ThreadPool::ComputeTaskSize(int64_t job_size) const {
  // Each thread gets several tasks, so that a late or slow thread does not delay the job.
  constexpr int kTasksPerThread = 8;
  if (!ShouldParallelize(job_size)) return job_size;
  return std::max(min_task_size_, job_size / (thread_count_ * kTasksPerThread));
}

void ThreadPool::Run(int64_t job_size, size_t task_count,
                     absl::FunctionRef<void(size_t)> task) const {
  if (task_count < 2 || !ShouldParallelize(job_size)) {
    for (size_t i = 0; i < task_count; ++i) task(i);
    return;
  }
  arena_->Run(task_count, task);
}

}  // namespace sparseprep
