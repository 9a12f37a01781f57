#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "sparseprep/allocator.h"

namespace sparseprep {
namespace {

constexpr size_t kMiB = 1 << 20;

TEST(BufferPoolTest, BlocksAreAlignedAndDoNotOverlap) {
  BufferPool pool;
  std::vector<Buffer<uint8_t>> blocks;
  for (const size_t size : {0, 1, 63, 64, 65, 4096, 4097, 100'000, 100'000, 3'000'001}) {
    const Buffer<uint8_t>& block = blocks.emplace_back(pool, size);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block.data()) % Allocator::kAlignment, 0);
    std::ranges::fill(block.span(), blocks.size());
  }
  for (size_t index = 0; index < blocks.size(); ++index) {
    EXPECT_EQ(std::ranges::count(blocks[index].span(), index + 1), blocks[index].size());
  }
}

TEST(BufferPoolTest, ReusesAReleasedBlock) {
  BufferPool pool;
  const void* address = pool.Allocate(kMiB).get();
  EXPECT_GE(pool.idle_bytes(), kMiB);
  const std::shared_ptr<void> reused = pool.Allocate(kMiB);
  EXPECT_EQ(reused.get(), address);
  EXPECT_EQ(pool.idle_bytes(), 0);
}

TEST(BufferPoolTest, EvictsLeastRecentlyUsedBlocksAboveItsLimit) {
  BufferPool pool(7 * kMiB);
  std::shared_ptr<void> older = pool.Allocate(2 * kMiB);
  std::shared_ptr<void> newer = pool.Allocate(4 * kMiB);
  std::shared_ptr<void> newest = pool.Allocate(2 * kMiB);
  const void* cached_address = newest.get();
  older.reset();
  newer.reset();
  newest.reset();
  EXPECT_GE(pool.idle_bytes(), 6 * kMiB);
  EXPECT_LE(pool.idle_bytes(), 7 * kMiB);
  EXPECT_EQ(pool.Allocate(2 * kMiB).get(), cached_address);
}

TEST(BufferPoolTest, DoesNotCacheBlocksLargerThanItsLimit) {
  BufferPool pool(kMiB);
  pool.Allocate(2 * kMiB);
  EXPECT_EQ(pool.idle_bytes(), 0);
}

TEST(BufferPoolTest, ABlockOutlivesThePool) {
  const Buffer<uint8_t> block = [] {
    BufferPool pool;
    return Buffer<uint8_t>(pool, kMiB);
  }();
  std::ranges::fill(block.span(), 7);
  EXPECT_EQ(std::ranges::count(block.span(), 7), kMiB);
}

TEST(BufferPoolTest, ALiveBlockDoesNotRetainTheIdleBlocksOfADestroyedPool) {
  struct CountingPinner final : Pinner {
    void Pin(void* /*block*/, size_t /*bytes*/) noexcept override { ++block_count; }
    void Unpin(void* /*block*/) noexcept override { --block_count; }
    int block_count = 0;
  };
  const auto pinner = std::make_shared<CountingPinner>();
  auto pool = std::make_unique<BufferPool>(16 * kMiB, pinner);
  const std::shared_ptr<void> live = pool->Allocate(kMiB);
  std::shared_ptr<void> released_later = pool->Allocate(kMiB);
  pool->Allocate(kMiB);
  ASSERT_EQ(pinner->block_count, 3);
  pool.reset();
  released_later.reset();
  EXPECT_EQ(pinner->block_count, 1);
}

TEST(BufferPoolTest, ThreadsNeverShareABlock) {
  BufferPool pool(kMiB);
  std::vector<std::jthread> threads(4);
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::jthread([&pool, thread] {
      for (int iteration = 0; iteration < 500; ++iteration) {
        const Buffer<size_t> block(pool, 1024 << (iteration % 6));
        std::ranges::fill(block.span(), thread);
        std::this_thread::yield();
        ASSERT_EQ(std::ranges::count(block.span(), thread), block.size());
      }
    });
  }
}

}  // namespace
}  // namespace sparseprep
