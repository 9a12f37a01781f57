#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "core/base/block_cache.h"
#include "service/server/admission/size_class.h"
#include "sparseprep/allocator.h"

namespace sparseprep {

struct MemoryTrackerOptions {
  int64_t capacity_bytes = 0;
  size_t max_idle_bytes = BufferPool::kDefaultIdleBytes;
  std::shared_ptr<Pinner> pinner;
};

// Tracks the memory that all calls use. Idle buffers, which are cached for reuse, are limited to
// the unused capacity. Thread-safe.
class MemoryTracker {
 public:
  explicit MemoryTracker(const MemoryTrackerOptions& options)
      : capacity_bytes_(options.capacity_bytes), blocks_(options.max_idle_bytes, options.pinner) {}

  int64_t capacity_bytes() const { return capacity_bytes_; }
  // The part of the capacity that only small requests may use.
  int64_t bytes_reserved_for_small_requests() const { return capacity_bytes_ / 16; }
  // The value of used_bytes() that a request of `size_class` may not exceed.
  int64_t GetUsageLimit(SizeClass size_class) const {
    return capacity_bytes_ -
           (size_class == SizeClass::kSmall ? 0 : bytes_reserved_for_small_requests());
  }
  // The limit for one call. The remaining capacity lets other calls make progress.
  int64_t max_call_bytes() const { return capacity_bytes_ - capacity_bytes_ / 8; }

  int64_t used_bytes() const { return used_bytes_; }
  int64_t idle_bytes() const { return static_cast<int64_t>(blocks_.idle_bytes()); }

  // Records the process's resident size. Returns the part of it that is neither used nor idle.
  int64_t RecordResidentBytes(int64_t resident_bytes);
  // Frees the idle buffers that exceed the unused capacity. It is slow, so do not hold a lock.
  void TrimIdleBuffers();
  void FreeIdleBuffers() { blocks_.TrimTo(0); }

 private:
  friend class RequestAllocator;

  // Negative if the capacity is exceeded even without idle buffers.
  int64_t ComputeIdleLimit() const;
  void TrimBeforeAllocation();

  const int64_t capacity_bytes_;
  BlockCache blocks_;
  std::mutex mutex_;  // Also guards each RequestAllocator.
  std::atomic<int64_t> used_bytes_ = 0;
  // The part of `used_bytes_` that is messages rather than buffers.
  std::atomic<int64_t> message_bytes_ = 0;
  // Resident memory other than buffers: the program, messages, and malloc's free memory.
  std::atomic<int64_t> non_buffer_bytes_ = 0;
};

// Allocates and tracks one call's memory: its buffers, each until its last reference is released,
// and the message that the transport stores for it. Create it with std::make_shared.
class RequestAllocator final : public Allocator,
                               public std::enable_shared_from_this<RequestAllocator> {
 public:
  explicit RequestAllocator(std::shared_ptr<MemoryTracker> tracker)
      : tracker_(std::move(tracker)) {}
  ~RequestAllocator() override { SetMessageBytes(0); }

  // Selects the usage limit. Call it before Allocate.
  void set_size_class(SizeClass size_class) { size_class_ = size_class; }

  // Throws std::bad_alloc if `bytes` would exceed a limit. The call then unwinds, so all of its
  // memory is untracked in the same atomic step: if several calls run out of memory at once, one
  // completes.
  std::shared_ptr<void> Allocate(size_t bytes) override;

  // Never fails. The caller checks the limits, and calls TrimIdleBuffers.
  void SetMessageBytes(int64_t bytes);

  int64_t used_bytes() const { return used_bytes_; }
  // After a failed allocation, the value that used_bytes() would have reached. Otherwise 0.
  int64_t required_bytes() const { return required_bytes_; }

 private:
  bool TryReserve(int64_t bytes);
  void Release(int64_t bytes);
  // Requires the tracker's mutex.
  void AddUsedBytes(int64_t bytes);

  const std::shared_ptr<MemoryTracker> tracker_;
  std::atomic<int64_t> used_bytes_ = 0;
  std::atomic<int64_t> required_bytes_ = 0;
  int64_t message_bytes_ = 0;
  SizeClass size_class_ = SizeClass::kLarge;
};

}  // namespace sparseprep
