#include "core/base/block_cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

namespace sparseprep {
namespace {

constexpr size_t kPageBytes = 4096;
constexpr size_t kHugePageBytes = size_t{2} << 20;

// malloc itself reuses blocks below this size, but returns larger blocks to the kernel.
constexpr size_t kMinCachedBytes = size_t{32} << 10;

std::align_val_t GetBlockAlignment(size_t size) {
  return std::align_val_t{size < kMinCachedBytes ? Allocator::kAlignment : kPageBytes};
}

// Large blocks bypass malloc, whose heap keeps the address space of freed blocks, and which raises
// its process-wide thresholds when it frees a large one.
void* MapBlock(size_t size) {
  size_t remaining = size + kHugePageBytes;
  void* const mapping =
      mmap(nullptr, remaining, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  void* block = mapping;
  std::align(kHugePageBytes, size, block, remaining);
  if (block != mapping) munmap(mapping, size + kHugePageBytes - remaining);
  munmap(static_cast<char*>(block) + size, remaining - size);
  // Scattering to many shards misses the TLB on small pages. This is only a hint, and may fail.
  madvise(block, size, MADV_HUGEPAGE);
  return block;
}

void* AllocateMemory(size_t size) {
  return size >= kHugePageBytes ? MapBlock(size) : ::operator new(size, GetBlockAlignment(size));
}

void FreeMemory(void* block, size_t size) {
  if (size >= kHugePageBytes) {
    munmap(block, size);
    return;
  }
  // malloc might retain the pages, but the caller frees a block to reduce resident memory.
  if (size >= kMinCachedBytes) madvise(block, size, MADV_DONTNEED);
  ::operator delete(block, GetBlockAlignment(size));
}

}  // namespace

BlockCache::BlockCache(size_t max_idle_bytes, std::shared_ptr<Pinner> pinner)
    : max_idle_bytes_(max_idle_bytes), pinner_(std::move(pinner)) {}

BlockCache::~BlockCache() { TrimTo(0); }

// There are four sizes per power of two, so that similar requests share blocks and waste under 25%.
size_t BlockCache::RoundUpToBlockSize(size_t bytes) {
  if (bytes < kMinCachedBytes) return bytes;
  const size_t step = std::bit_floor(bytes) / 4;
  return (bytes + step - 1) / step * step;
}

void* BlockCache::AcquireCachedBlock(size_t size) {
  if (size < kMinCachedBytes) return nullptr;
  const std::lock_guard lock(mutex_);
  std::deque<CachedBlock>& free_list = free_lists_[size];
  if (free_list.empty()) return nullptr;
  void* block = free_list.back().block;
  free_list.pop_back();
  idle_bytes_ -= size;
  return block;
}

void* BlockCache::AllocateBlock(size_t size) const {
  void* block = AllocateMemory(size);
  if (pinner_ && size >= kMinCachedBytes) pinner_->Pin(block, size);
  return block;
}

void BlockCache::ReleaseBlock(void* block, size_t size) {
  if (size < kMinCachedBytes) return FreeMemory(block, size);
  if (size > max_idle_bytes_) return UnpinAndFreeBlock(block, size);
  {
    const std::lock_guard lock(mutex_);
    free_lists_[size].push_back({.block = block, .release_sequence = ++release_count_});
    idle_bytes_ += size;
  }
  TrimTo(max_idle_bytes_);
}

void BlockCache::TrimTo(size_t bytes) {
  while (idle_bytes_ > bytes) {
    std::unique_lock lock(mutex_);
    if (idle_bytes_ <= bytes) return;
    auto& [size, free_list] = *std::ranges::min_element(free_lists_, {}, [](const auto& entry) {
      return entry.second.empty() ? UINT64_MAX : entry.second.front().release_sequence;
    });
    void* block = free_list.front().block;
    free_list.pop_front();
    idle_bytes_ -= size;
    lock.unlock();  // Unpinning and unmapping are slow.
    UnpinAndFreeBlock(block, size);
  }
}

void BlockCache::StopCaching() {
  max_idle_bytes_ = 0;
  TrimTo(0);
}

void BlockCache::UnpinAndFreeBlock(void* block, size_t size) const {
  if (pinner_) pinner_->Unpin(block);
  FreeMemory(block, size);
}

}  // namespace sparseprep
