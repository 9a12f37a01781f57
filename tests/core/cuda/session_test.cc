// Tests host-side requirements of the GPU path whose violation would not be visible in results.

#include "core/cuda/session.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "core/base/thread_pool.h"
#include "core/cuda/upload_rows.h"
#include "sparseprep/engine.h"
#include "tests/core/requests.h"
#include "tests/support/compare.h"
#include "tests/support/host_driver.h"

namespace sparseprep::test {
namespace {

class RecordingPinner final : public Pinner {
 public:
  void Pin(void* block, size_t bytes) noexcept override { sizes_[block] = bytes; }
  void Unpin(void* block) noexcept override { sizes_.erase(block); }

  bool Contains(const void* address, size_t bytes) const {
    return std::ranges::any_of(sizes_, [&](const auto& block) {
      const auto offset =
          reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(block.first);
      return offset < block.second && offset + bytes <= block.second;
    });
  }

 private:
  std::map<void*, size_t> sizes_;
};

TEST(SessionTest, EveryTransferUsesPinnedMemory) {
  const auto driver = std::make_shared<HostDriver>();
  const auto pinner = std::make_shared<RecordingPinner>();
  const Engine engine({.allocator = std::make_shared<BufferPool>(size_t{1} << 30, pinner),
                       .device = Device::Open(driver).value()});
  int transfer_count = 0;
  driver->before_transfer = [&](const void* host, size_t bytes) {
    ++transfer_count;
    EXPECT_TRUE(pinner->Contains(host, bytes)) << bytes << " bytes";
  };
  for (const int64_t shard_count : {3, 20'000}) {
    const Request request =
        MakeRequest({Dedup{}, Partition{.shards = shard_count}}, {MakeUniformBatch(9, 7)});
    EXPECT_EQ(FindDifference(CompileAndRun(engine, request), RunReference(request)), "");
  }
  EXPECT_GT(transfer_count, 0);
}

TEST(SessionTest, WaitsOnceUnlessIdsMayBeDroppedOrTheResultIsUnpinned) {
  const auto driver = std::make_shared<HostDriver>();
  const Engine engine({.device = Device::Open(driver).value()});
  const auto count_waits = [&](std::vector<Stage> stages, const RunOptions& options = {}) {
    driver->wait_count = 0;
    const Request request = MakeRequest(std::move(stages), {MakeBroadcastBatch(70, 9)});
    EXPECT_EQ(FindDifference(CompileAndRun(engine, request, options), RunReference(request)), "");
    return driver->wait_count.load();
  };
  const Partition partition{.shards = 3, .permutation = true};
  EXPECT_EQ(count_waits({Expand{}}), 1);
  EXPECT_EQ(count_waits({Expand{}, Hash{}, partition}), 1);
  EXPECT_EQ(count_waits({Bounds{Bounds::OnError::kZero}, partition}), 1);
  EXPECT_EQ(count_waits({Bounds{Bounds::OnError::kDrop}, partition}), 2);
  BufferPool unpinned;
  EXPECT_EQ(count_waits({partition}, {.result_allocator = &unpinned}), 2);
}

TEST(SessionTest, SortsOnlyIfAKeyHasTooManyShardsForTiles) {
  const auto driver = std::make_shared<HostDriver>();
  const Engine engine({.device = Device::Open(driver).value()});
  std::vector<cuda::PartitionMethod> methods;
  driver->before_job = [&](cuda::Job& job) {
    methods.push_back(std::get<cuda::PartitionJob>(job).method);
  };
  constexpr int64_t kLimit = cuda::Tiling::kMaxShardCount;
  for (const Partition& partition : {Partition{.shards = kLimit + 1, .placement = {{"ad", {9}}}},
                                     {.shards = kLimit + 1, .placement = {{"ad", {9, 2}}}},
                                     {.shards = kLimit},
                                     {.shards = kLimit + 1}}) {
    EXPECT_TRUE(CompileAndRun(engine, MakeRequest({partition}, {MakeUniformBatch(9, 7)})).ok());
  }
  using enum cuda::PartitionMethod;
  EXPECT_EQ(methods, (std::vector{kGather, kTiles, kTiles, kSort}));
}

TEST(SessionTest, RowOrIdCountAboveInt32MaxFallsBackToCpu) {
  cuda::StreamPool stream_pool(std::make_shared<HostDriver>());
  BufferPool pool;
  ThreadPool threads(1, 1);
  DeviceReport report;
  cuda::Session session(stream_pool, {.allocator = pool, .threads = threads}, report);
  for (const RowChunk extra_chunk : {RowChunk{.logical_id_count = 1}, {.physical_row_count = 1}}) {
    cuda::RowUploader uploader(session, /*with_weights=*/false);
    uploader.AddDeviceChunk({.logical_id_count = INT32_MAX, .physical_row_count = INT32_MAX}, 0);
    try {
      uploader.AddDeviceChunk(extra_chunk, 1);
      ADD_FAILURE() << "the 32-bit count overflowed without an error";
    } catch (const cuda::DeviceError& error) {
      EXPECT_TRUE(absl::IsResourceExhausted(stream_pool.RecordError(error)));
    }
  }
}

}  // namespace
}  // namespace sparseprep::test
