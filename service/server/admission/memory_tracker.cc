#include "service/server/admission/memory_tracker.h"

#include <malloc.h>

#include <algorithm>
#include <new>
#include <utility>

namespace sparseprep {

// Subtracting malloc's free memory keeps the resident size below the threshold at which all free
// memory is returned to the kernel, and then has to be faulted in again.
int64_t MemoryTracker::ComputeIdleLimit() const {
  return capacity_bytes_ - used_bytes_ -
         std::max<int64_t>(non_buffer_bytes_ + bytes_reserved_for_small_requests() - message_bytes_,
                           0);
}

void MemoryTracker::TrimIdleBuffers() { blocks_.TrimTo(std::max<int64_t>(ComputeIdleLimit(), 0)); }

// A new buffer can become resident before the next periodic check of the resident size.
void MemoryTracker::TrimBeforeAllocation() {
  TrimIdleBuffers();
  if (ComputeIdleLimit() >= -bytes_reserved_for_small_requests() ||
      non_buffer_bytes_ <= message_bytes_)
    return;
  non_buffer_bytes_ = 0;
  malloc_trim(0);
}

int64_t MemoryTracker::RecordResidentBytes(int64_t resident_bytes) {
  const int64_t untracked_bytes = resident_bytes - used_bytes_ - idle_bytes();
  non_buffer_bytes_ = std::max<int64_t>(untracked_bytes + message_bytes_, 0);
  TrimIdleBuffers();
  return std::max<int64_t>(untracked_bytes, 0);
}

std::shared_ptr<void> RequestAllocator::Allocate(size_t bytes) {
  // Exceeds every budget, and prevents overflow below.
  constexpr size_t kMaxAllocationBytes = size_t{1} << 60;
  const size_t size = BlockCache::RoundUpToBlockSize(std::min(bytes, kMaxAllocationBytes));
  const auto reserved_bytes = static_cast<int64_t>(size);
  if (!TryReserve(reserved_bytes)) throw std::bad_alloc();
  // Acquiring precedes trimming, so that an idle block of this size is reused rather than freed.
  void* block = tracker_->blocks_.AcquireCachedBlock(size);
  tracker_->TrimBeforeAllocation();
  try {
    if (block == nullptr) block = tracker_->blocks_.AllocateBlock(size);
  } catch (const std::bad_alloc&) {
    Release(reserved_bytes);
    throw;
  }
  return {block, [allocator = shared_from_this(), size, reserved_bytes](void* released) {
            allocator->Release(reserved_bytes);
            allocator->tracker_->blocks_.ReleaseBlock(released, size);
            allocator->tracker_->TrimIdleBuffers();
          }};
}

void RequestAllocator::SetMessageBytes(int64_t bytes) {
  const std::lock_guard lock(tracker_->mutex_);
  const int64_t delta_bytes = bytes - std::exchange(message_bytes_, bytes);
  tracker_->message_bytes_ += delta_bytes;
  AddUsedBytes(delta_bytes);
}

bool RequestAllocator::TryReserve(int64_t bytes) {
  const std::lock_guard lock(tracker_->mutex_);
  if (required_bytes_ > 0) return false;
  const int64_t total_bytes = used_bytes_ + bytes;
  if (total_bytes > tracker_->max_call_bytes() ||
      tracker_->used_bytes_ + bytes > tracker_->GetUsageLimit(size_class_)) {
    AddUsedBytes(-used_bytes_);
    required_bytes_ = std::max<int64_t>(total_bytes, 1);
    return false;
  }
  AddUsedBytes(bytes);
  return true;
}

void RequestAllocator::Release(int64_t bytes) {
  const std::lock_guard lock(tracker_->mutex_);
  AddUsedBytes(-bytes);
}

void RequestAllocator::AddUsedBytes(int64_t bytes) {
  if (required_bytes_ > 0) return;
  used_bytes_ += bytes;
  tracker_->used_bytes_ += bytes;
}

}  // namespace sparseprep
