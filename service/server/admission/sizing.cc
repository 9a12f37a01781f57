#include "service/server/admission/sizing.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"

namespace sparseprep {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// 1.5 polling threads, and a oneTBB thread with its 4 MiB stack and its heap.
constexpr int64_t kBytesPerWorker = kThreadStackBytes * 3 / 2 + (int64_t{5} << 20);

// gRPC sizes two pools by the machine's CPUs, whatever the affinity mask.
int CountLibraryThreads(int machine_cpus) {
  constexpr int kFixedThreads = 16;
  return kFixedThreads + std::min(machine_cpus, 32) + std::min(machine_cpus / 2, 16);
}

// Heap fragmentation, and requests that are still being received, map more than the budget counts.
int64_t GetMappedBytes(int64_t memory_budget) { return memory_budget / 2 * 3; }

}  // namespace

absl::StatusOr<ServerSize> ComputeServerSize(const SizingOptions& options,
                                             const HostResources& host) {
  // These limits apply to each process, so `servers_per_host` does not divide them.
  const int64_t mappable_bytes = std::min(host.free_address_space_bytes.value_or(kUnlimited),
                                          host.free_data_bytes.value_or(kUnlimited));
  const int library_threads = CountLibraryThreads(host.machine_cpus);
  const int64_t library_bytes = library_threads * kThreadStackBytes;

  const int64_t spare_bytes = mappable_bytes - library_bytes - GetMappedBytes(kMinMemoryBudget);
  const int64_t default_threads = std::min<int64_t>(host.usable_cpus / options.servers_per_host,
                                                    spare_bytes / 4 / kBytesPerWorker);
  const int threads = options.threads.value_or(
      static_cast<int>(std::clamp<int64_t>(default_threads, 1, kMaxThreads)));
  const int64_t stack_bytes = library_bytes + threads * kBytesPerWorker;

  const int64_t required_bytes = stack_bytes + GetMappedBytes(kMinMemoryBudget);
  if (mappable_bytes < required_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat(mappable_bytes == host.free_data_bytes ? "RLIMIT_DATA (ulimit -d)"
                                                            : "RLIMIT_AS (ulimit -v)",
                     " leaves ", mappable_bytes >> 20, " MiB, but --threads ", threads,
                     " and the minimum memory budget need ", required_bytes >> 20, " MiB"));
  }

  const int64_t heap_bytes = mappable_bytes - stack_bytes;
  // The cgroup's limit also covers socket buffers, and results in shared memory.
  const int64_t default_budget =
      std::min(host.usable_memory_bytes / 5 * 4 / options.servers_per_host, heap_bytes / 2);
  const int64_t budget =
      std::max(std::min(options.memory_budget.value_or(default_budget), heap_bytes / 3 * 2),
               kMinMemoryBudget);
  return ServerSize{
      .threads = threads,
      .memory_budget = budget,
      .max_mapped_bytes = host.free_address_space_bytes.transform(
          [&](int64_t bytes) { return bytes - stack_bytes - GetMappedBytes(budget); }),
      .process_thread_count = library_threads + CountPollingThreads(threads) + threads - 1};
}

// In addition to the general workers and the worker for small requests, some threads do socket I/O
// and reject calls under overload.
int CountPollingThreads(int worker_count) {
  return worker_count + 1 + std::max(1, worker_count / 2);
}

}  // namespace sparseprep
