// Chooses a server's thread count and memory budget from its flags and its host.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "service/server/admission/host.h"

namespace sparseprep {

inline constexpr int kMaxThreads = 1024;

// The program itself uses about 20 MiB.
inline constexpr int64_t kMinMemoryBudget = int64_t{128} << 20;

// The stack size that `serve` sets, and glibc's default on x86-64 when `ulimit -s` is unlimited.
inline constexpr int64_t kThreadStackBytes = int64_t{2} << 20;

struct SizingOptions {
  // Default: the host's resources, divided by `servers_per_host`.
  std::optional<int> threads;
  std::optional<int64_t> memory_budget;
  int servers_per_host = 1;
};

struct ServerSize {
  int threads = 0;
  int64_t memory_budget = 0;
  // The address space left for all clients' segments, if RLIMIT_AS is set.
  std::optional<int64_t> max_mapped_bytes;
  // An estimate of all the threads that the server and its libraries start.
  int process_thread_count = 0;
};

// gRPC crashes when an allocation fails, so even an explicit `memory_budget` is lowered to fit
// RLIMIT_AS and RLIMIT_DATA. Fails if they are too low for the thread stacks and kMinMemoryBudget.
absl::StatusOr<ServerSize> ComputeServerSize(const SizingOptions& options,
                                             const HostResources& host);

// Returns the number of threads that poll the completion queue of a server with `worker_count`
// workers.
int CountPollingThreads(int worker_count);

}  // namespace sparseprep
