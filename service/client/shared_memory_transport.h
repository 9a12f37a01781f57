#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "service/client/call.h"
#include "service/client/result_size_estimate.h"
#include "service/client/segment_pool.h"

namespace sparseprep {

// Transfers the tensors of large calls through shared memory, and the rest of each message through
// gRPC. Thread-safe.
//
// It estimates a result's size from recent results of the same plan. Tensors that do not fit in
// the result's segment are serialized in the reply, so a low estimate only makes the call slower.
class SharedMemoryTransport {
 public:
  // `socket_path` is the path of the server's gRPC socket.
  explicit SharedMemoryTransport(std::string socket_path) : pool_(std::move(socket_path)) {}

  absl::StatusOr<Reply> Send(Channel& channel, Call& call);

 private:
  // Returns nullopt if the request must be sent with inline tensors instead.
  std::optional<absl::StatusOr<Reply>> SendShared(Channel& channel, Call& call,
                                                  size_t request_capacity_bytes,
                                                  size_t result_element_count);
  ResultSizeEstimate GetEstimate(size_t plan_hash);
  void RecordResultSize(size_t plan_hash, size_t request_size, size_t result_size);

  SegmentPool pool_;
  std::mutex mutex_;
  // By plan hash. The sizes are element counts.
  std::unordered_map<size_t, ResultSizeEstimate> estimates_;
};

}  // namespace sparseprep
