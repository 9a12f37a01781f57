#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "sparseprep/allocator.h"

namespace sparseprep {

// Allocates memory blocks, and caches released blocks for reuse. Thread-safe.
class BlockCache {
 public:
  // The parameters are those of BufferPool.
  BlockCache(size_t max_idle_bytes, std::shared_ptr<Pinner> pinner);
  ~BlockCache();

  // Returns the block size for an allocation of `bytes`. Every `size` below must be such a value.
  static size_t RoundUpToBlockSize(size_t bytes);

  // Returns the most recently released block of `size`, which is the most likely to be in the CPU
  // cache, or null if there is none.
  void* AcquireCachedBlock(size_t size);
  // Allocates a new block. If the block is pinned, all of its pages become resident immediately.
  void* AllocateBlock(size_t size) const;
  void ReleaseBlock(void* block, size_t size);

  // Frees the least recently used blocks until at most `bytes` are idle.
  void TrimTo(size_t bytes);

  // Frees the idle blocks, and each block that is released later.
  void StopCaching();

  size_t idle_bytes() const { return idle_bytes_; }

 private:
  struct CachedBlock {
    void* block;
    uint64_t release_sequence;
  };

  void UnpinAndFreeBlock(void* block, size_t size) const;

  std::atomic<size_t> max_idle_bytes_;
  const std::shared_ptr<Pinner> pinner_;
  std::mutex mutex_;
  std::map<size_t, std::deque<CachedBlock>> free_lists_;  // By block size, oldest first.
  std::atomic<size_t> idle_bytes_ = 0;
  uint64_t release_count_ = 0;
};

}  // namespace sparseprep
