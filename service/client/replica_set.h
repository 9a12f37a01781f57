#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "service/client/channel.h"
#include "service/client/request_limit.h"
#include "sparseprep/client.h"

namespace sparseprep {

class SharedMemoryTransport;

// One of a client's addresses.
struct Replica {
  std::unique_ptr<Channel> channel;
  std::unique_ptr<RequestLimit> request_limit;
  std::unique_ptr<SharedMemoryTransport> shared_memory_transport;  // Null without shared memory.
  // Set once a server has rejected a request only because its batches omitted their keys.
  std::unique_ptr<std::atomic<bool>> needs_repeated_keys = std::make_unique<std::atomic<bool>>();
};

// Balances calls over a client's replicas round-robin, and retries them. Thread-safe.
class ReplicaSet {
 public:
  using Attempt = absl::FunctionRef<absl::Status(const Replica&)>;

  // If `options` are invalid, every call returns that error.
  explicit ReplicaSet(const ClientOptions& options);
  ~ReplicaSet();

  // Repeats `attempt` until it is not UNAVAILABLE or `deadline` expires. Each round tries every
  // replica once. The delay between rounds is an exponential backoff, or a server's pushback if
  // longer.
  absl::Status RunWithRetries(const Deadline& deadline, Attempt attempt);

  // Runs `attempt` once on each replica, and stops at the first error.
  absl::Status RunOnEachReplica(Attempt attempt) const;

 private:
  absl::Status OpenChannels(const ClientOptions& options);
  Seconds GetMaxPushback() const;
  bool WasAnyReplicaReached() const;

  const bool retry_;
  const Seconds connect_timeout_;
  std::vector<Replica> replicas_;
  const absl::Status open_status_;
  std::atomic<size_t> next_index_;
};

}  // namespace sparseprep
