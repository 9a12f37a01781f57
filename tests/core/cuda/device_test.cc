// Tests a device's guarantees other than correct results, on the emulated GPU and on a real GPU if
// there is one.

#include <gtest/gtest.h>

#include <string>
#include <thread>
#include <vector>

#include "sparseprep/engine.h"
#include "tests/core/requests.h"
#include "tests/support/compare.h"
#include "tests/support/host_driver.h"
#include "tests/support/random_requests.h"

namespace sparseprep::test {
namespace {

class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const auto opened =
        GetParam() == "Gpu" ? GetGpu() : Device::Open(std::make_shared<HostDriver>());
    if (absl::IsFailedPrecondition(opened.status())) GTEST_SKIP() << opened.status().message();
    ASSERT_EQ(opened.status(), absl::OkStatus());
    engine.emplace(EngineOptions{.device = *opened});
  }

  DeviceReport RunAndCheck(const Request& request, Timings* timings = nullptr) const {
    DeviceReport report;
    const auto result =
        CompileAndRun(*engine, request, {.timings = timings, .device_report = &report});
    EXPECT_EQ(FindDifference(result, RunReference(request)), "");
    EXPECT_TRUE(report.used) << report.fallback;
    return report;
  }

  std::optional<Engine> engine;
};

// The tolerance for the row and rule descriptors that are transferred with the ids.
constexpr int64_t kToleranceBytes = 2000;

TEST_P(DeviceTest, IdsAreTransferredNarrowAndUnexpanded) {
  const DeviceReport report =
      RunAndCheck(MakeRequest({Expand{}}, {MakeBroadcastBatch(10'000, 30)}));
  EXPECT_NEAR(report.bytes_to_device, 10'000 * 4, kToleranceBytes);
  EXPECT_NEAR(report.bytes_from_device, 30 * 10'000 * 4, kToleranceBytes);
}

TEST_P(DeviceTest, WideIdsAreUploadedOnce) {
  std::vector<int64_t> ids(20'000, 5);
  ids.back() = int64_t{1} << 40;
  const Batch batch{.keys = {"ad"}, .lengths = {20'000}, .values = Array(std::move(ids))};
  EXPECT_NEAR(RunAndCheck(MakeRequest({Hash{}}, {batch})).bytes_to_device, 20'000 * 8,
              kToleranceBytes);
}

TEST_P(DeviceTest, BatchesThatViewOneAddressAtTwoWidthsAreBothUploaded) {
  const Batch wide = MakeUniformBatch(1, 8);
  Batch narrow = wide;
  const void* address = std::get<Array<int64_t>>(wide.values).data();
  narrow.values = Array<int32_t>({static_cast<const int32_t*>(address), 8}, nullptr);
  RunAndCheck(MakeRequest({Merge{}}, {wide, narrow}));
}

TEST_P(DeviceTest, DedupLeavesIdsOnTheDeviceForPartition) {
  const Request request =
      MakeRequest({Dedup{}, Partition{.shards = 4}}, {MakeUniformBatch(40, 1001)});
  EXPECT_NEAR(RunAndCheck(request).bytes_to_device, 40 * 1001 * 4, kToleranceBytes);
}

TEST_P(DeviceTest, DropLeavesIdsOnTheDeviceForPartition) {
  constexpr int64_t kKeptCount = 40 * 980;
  const DeviceReport report = RunAndCheck(
      MakeRequest({Drop{.ids = {0, 7}}, Partition{.shards = 4}}, {MakeUniformBatch(40, 1000)}));
  EXPECT_NEAR(report.bytes_to_device, 40 * 1000 * 4, 2 * kToleranceBytes);
  EXPECT_NEAR(report.bytes_from_device, 2 * kKeptCount * 4, kToleranceBytes);
}

TEST_P(DeviceTest, AlignedKeysAreCompressedOnTheDevice) {
  Batch batch = MakeUniformBatch(40, 1000);
  batch.keys = {"ad", "time"};
  const Bounds bounds{.on_error = Bounds::OnError::kDrop, .keys = {{"ad"}}};
  const DeviceReport report = RunAndCheck(
      {{.tables = {{"ad", 50}}, .stages = {bounds}, .aligned = {{"ad", "time"}}}, {batch}});
  // Half of the ids are downloaded once when they are compressed, and once in the result.
  EXPECT_NEAR(report.bytes_from_device, 40 * 1000 * 4, kToleranceBytes);
}

TEST_P(DeviceTest, UniqueEncodesIdsOnTheDevice) {
  const DeviceReport report = RunAndCheck(MakeRequest({Unique{}}, {MakeUniformBatch(40, 1000)}));
  EXPECT_NEAR(report.bytes_to_device, 40 * 1000 * 4, kToleranceBytes);
  EXPECT_NEAR(report.bytes_from_device, 40 * 1000 * 4, kToleranceBytes);
}

TEST_P(DeviceTest, KeysWithTheMostAndFewestShardsShareAJob) {
  Batch batch = MakeUniformBatch(3000, 1);
  batch.keys = {"ad", "user"};
  const Partition partition{
      .shards = cuda::Tiling::kMaxShardCount, .placement = {{"user", {5}}}, .positions = true};
  RunAndCheck(MakeRequest({partition}, {batch}));
}

TEST_P(DeviceTest, PassThroughRequestUploadsNothing) {
  EXPECT_EQ(RunAndCheck(MakeRequest({Partition{}}, {MakeUniformBatch(40, 1000)})).bytes_to_device,
            0);
}

TEST_P(DeviceTest, TransfersAreTimedAsSeparatePhases) {
  Timings timings;
  const auto start = std::chrono::steady_clock::now();
  const Request request = MakeRequest({Partition{.shards = 4}}, {MakeUniformBatch(2000, 100)});
  DeviceReport report;
  ASSERT_TRUE(
      CompileAndRun(*engine, request, {.timings = &timings, .device_report = &report}).ok());
  const auto elapsed = std::chrono::steady_clock::now() - start;
  for (const Phase phase : {Phase::kToDevice, Phase::kFromDevice, Phase::kPartition}) {
    EXPECT_GT(timings[phase].value().count(), 0);
  }
  EXPECT_GT(report.in_kernels.count(), 0);
  EXPECT_LE(*timings[Phase::kPartition] + timings.InTransfers(), elapsed);
}

TEST_P(DeviceTest, OneHugeRowAndThousandsOfShards) {
  for (const int64_t shard_count : {8, 32, 33, 256, 257, 1024, 1025, 5000}) {
    const Partition partition{.shards = shard_count, .positions = true, .permutation = true};
    RunAndCheck(MakeRequest({Hash{}, Bounds{}, partition}, {MakeUniformBatch(2, 150'000)}));
  }
}

TEST_P(DeviceTest, HandlesRowAndIdCountsNearPowersOfTwo) {
  for (const int32_t size : {31, 32, 33, 255, 256, 257, 1023, 1024, 1025, 2049}) {
    std::vector<int32_t> lengths(size);
    lengths.back() = 2;
    const Batch nearly_empty{
        .keys = {"ad"}, .lengths = Array(std::move(lengths)), .values = Array<int64_t>{99, 0}};
    for (const Batch& batch :
         {MakeUniformBatch(size, 1), MakeUniformBatch(1, size), nearly_empty}) {
      for (const int64_t shard_count : {1, 3}) {
        RunAndCheck(MakeRequest({Merge{}, Partition{.shards = shard_count, .positions = true}},
                                {batch, batch}));
      }
    }
  }
}

TEST_P(DeviceTest, DropsIdsWithAnyNumberOfShards) {
  for (const int64_t shard_count : {255, 256, 1024, 2048, 65535, 65536}) {
    const Batch batch{
        .keys = {"ad"}, .lengths = {4}, .values = Array<int64_t>{-1, 0, shard_count - 1, 7}};
    const Partition partition{.shards = shard_count, .permutation = true};
    RunAndCheck(
        {{.tables = {{"ad", shard_count}}, .stages = {Bounds{Bounds::OnError::kDrop}, partition}},
         {batch}});
  }
}

TEST_P(DeviceTest, ConcurrentRunsAreIndependent) {
  constexpr GeneratorOptions kGeneratorOptions{
      .scale = {.max_batches = 3, .max_keys = 4, .max_samples = 300, .max_ids = 30'000},
      .any_stages = true};
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int seed = thread; seed < 80; seed += 4) {
        RandomGenerator rng(seed);
        RunAndCheck(GenerateRandomRequest(rng, kGeneratorOptions));
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, DeviceTest, testing::Values("Host", "Gpu"),
                         [](const auto& test) { return test.param; });

TEST(OpenCudaTest, ReportsWhyAGpuIsUnavailable) {
  const absl::Status status = OpenCuda(4096).status();
  EXPECT_TRUE(absl::IsFailedPrecondition(status)) << status;
  EXPECT_FALSE(status.message().empty());
}

}  // namespace
}  // namespace sparseprep::test
