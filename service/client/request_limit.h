#pragma once

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "service/client/channel.h"
#include "service/codec/request_encoder.h"

namespace sparseprep {

// Caches one replica's limits on request size, so that an oversized request is rejected before it
// is encoded. Thread-safe.
class RequestLimit {
 public:
  explicit RequestLimit(bool uses_shared_memory) : uses_shared_memory_(uses_shared_memory) {}

  // Returns RESOURCE_EXHAUSTED if `request` exceeds the server's current limits in every encoding.
  // It may call Describe on `channel`, and returns that call's error.
  absl::Status CheckRequest(const RequestParts& request, Channel& channel,
                            const Deadline& deadline);

 private:
  absl::Status CheckCachedLimits(const RequestParts& request) const;

  const bool uses_shared_memory_;
  std::atomic<bool> has_limits_ = false;
  // 0 means that the server does not report the limit.
  std::atomic<int64_t> max_request_bytes_ = 0;
  std::atomic<int64_t> max_shared_bytes_ = 0;
};

}  // namespace sparseprep
