#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "service/shared_memory/protocol.h"
#include "service/shared_memory/segment.h"

namespace sparseprep {

// The segments that requests may refer to, each identified by a random token. Thread-safe.
class SegmentRegistry {
 public:
  // Returns the segment's token.
  absl::StatusOr<std::string> Add(std::shared_ptr<const Segment> segment);

  // The segment stays mapped until every request that has obtained it from Find releases it.
  void Remove(const std::string& token);

  // Returns FAILED_PRECONDITION if `token` is unknown.
  absl::StatusOr<std::shared_ptr<const Segment>> Find(const std::string& token) const;

  // Includes removed segments that requests still use.
  uint64_t mapped_bytes() const { return *mapped_bytes_; }

 private:
  // The segments share ownership of this counter, because they may outlive the registry.
  const std::shared_ptr<std::atomic<uint64_t>> mapped_bytes_ =
      std::make_shared<std::atomic<uint64_t>>(0);
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Segment>> segments_;
};

}  // namespace sparseprep
