#include <memory>
#include <utility>

#include "core/base/block_cache.h"
#include "sparseprep/allocator.h"

namespace sparseprep {

// Blocks that outlive the pool keep `cache` alive, but must not keep its idle blocks allocated.
class BufferPool::FreeLists {
 public:
  explicit FreeLists(std::shared_ptr<BlockCache> block_cache) : cache(std::move(block_cache)) {}
  ~FreeLists() { cache->StopCaching(); }

  const std::shared_ptr<BlockCache> cache;
};

BufferPool::BufferPool(size_t max_idle_bytes, std::shared_ptr<Pinner> pinner)
    : free_lists_(std::make_shared<FreeLists>(
          std::make_shared<BlockCache>(max_idle_bytes, std::move(pinner)))) {}

std::shared_ptr<void> BufferPool::Allocate(size_t bytes) {
  // A small run makes dozens of small allocations. One malloc for the block and its reference count
  // costs a fraction of an aligned allocation plus a deleter.
  constexpr size_t kMaxPlainAllocationBytes = size_t{16} << 10;
  if (bytes <= kMaxPlainAllocationBytes) {
    size_t capacity = bytes + kAlignment;
    std::shared_ptr<char[]> memory = std::make_shared_for_overwrite<char[]>(capacity);
    void* block = memory.get();
    std::align(kAlignment, bytes, block, capacity);
    return {std::move(memory), block};
  }
  const size_t size = BlockCache::RoundUpToBlockSize(bytes);
  const std::shared_ptr<BlockCache>& cache = free_lists_->cache;
  void* cached = cache->AcquireCachedBlock(size);
  return {cached != nullptr ? cached : cache->AllocateBlock(size),
          [cache, size](void* block) { cache->ReleaseBlock(block, size); }};
}

size_t BufferPool::idle_bytes() const { return free_lists_->cache->idle_bytes(); }

}  // namespace sparseprep
