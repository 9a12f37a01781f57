#include "python/bindings/fork_guard.h"

#include <pthread.h>

#include <atomic>

namespace sparseprep {
namespace {

std::atomic<int> blocker_count = 0;
std::atomic<bool> has_started_workers = false;
std::atomic<bool> has_inherited_workers = false;

void WaitForBlockers() {
  while (const int count = blocker_count) blocker_count.wait(count);
}

void RecordInheritedWorkers() { has_inherited_workers = has_started_workers.load(); }

}  // namespace

ForkBlocker::ForkBlocker() { ++blocker_count; }

ForkBlocker::~ForkBlocker() {
  if (--blocker_count == 0) blocker_count.notify_all();
}

int ReserveThreads(int thread_count) {
  if (has_inherited_workers) return 1;
  if (thread_count > 1) has_started_workers = true;
  return thread_count;
}

void RegisterForkHandlers() { pthread_atfork(WaitForBlockers, nullptr, RecordInheritedWorkers); }

}  // namespace sparseprep
