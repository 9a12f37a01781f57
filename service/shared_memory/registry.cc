#include "service/shared_memory/registry.h"

#include <unistd.h>

#include <cerrno>
#include <utility>

namespace sparseprep {

absl::StatusOr<std::string> SegmentRegistry::Add(std::shared_ptr<const Segment> segment) {
  std::string token(kTokenBytes, '\0');
  if (getentropy(token.data(), token.size()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot generate a segment token");
  }
  const Segment* pointer = segment.get();
  *mapped_bytes_ += segment->size();
  std::shared_ptr<const Segment> tracked_segment(
      pointer, [segment = std::move(segment), total_bytes = mapped_bytes_](const Segment*) mutable {
        const size_t size = segment->size();
        segment.reset();
        *total_bytes -= size;
      });
  const std::lock_guard lock(mutex_);
  segments_.emplace(token, std::move(tracked_segment));
  return token;
}

void SegmentRegistry::Remove(const std::string& token) {
  // Unmapping is slow, so `removed` is declared before `lock` and destroyed after the unlock.
  decltype(segments_)::node_type removed;
  const std::lock_guard lock(mutex_);
  removed = segments_.extract(token);
}

absl::StatusOr<std::shared_ptr<const Segment>> SegmentRegistry::Find(
    const std::string& token) const {
  const std::lock_guard lock(mutex_);
  const auto entry = segments_.find(token);
  if (entry == segments_.end()) {
    return absl::FailedPreconditionError("no segment has this token; register it again");
  }
  return entry->second;
}

}  // namespace sparseprep
