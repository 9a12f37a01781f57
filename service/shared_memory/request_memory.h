// Reads and writes one request's tensors in its shared-memory segments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "service/shared_memory/segment.h"
#include "sparseprep/allocator.h"
#include "sparseprep/array.h"

namespace sparseprep {

// Returns whether `status` reports that a request's shared tensors exceed SharedInput's
// `max_bytes`. The same request may succeed inline, where narrower encodings are available.
bool IsSharedTensorsTooLargeError(const absl::Status& status);

// The segment that contains the shared tensors of a message being decoded. Not thread-safe.
class SharedInput {
 public:
  // `max_bytes` limits the total size of all views. Tensors may overlap, so without it a small
  // segment could cause an unbounded amount of work.
  SharedInput(std::shared_ptr<const Segment> segment, uint64_t max_bytes)
      : segment_(std::move(segment)), max_bytes_(max_bytes) {}

  // Returns the input for decoding a reply. The client trusts the server not to modify the segment
  // after it has replied, so may_change() is false.
  static SharedInput ForReply(std::shared_ptr<const Segment> segment);

  // Returns `size` bytes at `offset`. The returned array keeps the segment mapped.
  absl::StatusOr<Array<char>> ViewRange(uint64_t offset, uint64_t size);

  bool may_change() const { return may_change_; }
  uint64_t bytes_viewed() const { return bytes_viewed_; }

 private:
  std::shared_ptr<const Segment> segment_;
  uint64_t max_bytes_;
  uint64_t bytes_viewed_ = 0;
  bool may_change_ = true;
};

// A bump allocator for the tensors of a message being encoded. It allocates from `segment`, and
// falls back to `overflow` for tensors that do not fit. Thread-safe.
class SharedOutput final : public Allocator {
 public:
  SharedOutput(std::shared_ptr<const Segment> segment, Allocator& overflow);

  std::shared_ptr<void> Allocate(size_t bytes) override;

  // Allocates from the segment only. Returns null if `bytes` do not fit.
  char* TryAllocate(size_t bytes);

  // Frees the last `bytes` of the last allocation from the segment.
  void ShrinkLastAllocation(size_t bytes);

  // Returns the offset of `address` in the segment, or nullopt if it is outside the segment.
  std::optional<uint64_t> FindOffset(const void* address) const;

  uint64_t bytes_used() const;

 private:
  const std::shared_ptr<const Segment> segment_;
  const std::span<char> segment_bytes_;
  Allocator& overflow_;
  mutable std::mutex mutex_;
  uint64_t bytes_used_ = 0;
};

}  // namespace sparseprep
