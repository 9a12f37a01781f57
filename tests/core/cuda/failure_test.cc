// Tests a device that runs out of memory, faults or returns corrupt results.

#include <gtest/gtest.h>

#include <set>
#include <variant>

#include "sparseprep/engine.h"
#include "tests/core/requests.h"
#include "tests/support/compare.h"
#include "tests/support/host_driver.h"

namespace sparseprep::test {
namespace {

using Kind = cuda::DeviceError::Kind;

class FailureTest : public testing::Test {
 protected:
  void SetUp() override { ReopenDevice(); }

  void ReopenDevice() {
    driver = std::make_shared<HostDriver>();
    device = Device::Open(driver).value();
    engine.emplace(EngineOptions{.device = device});
    call_count = 0;
  }

  // Makes the driver call with 1-based index `call` fail. As in CUDA, a fault also fails every
  // later call.
  void InjectFailure(int call, Kind kind) {
    call_count = 0;
    driver->before_call = [this, call, kind] {
      ++call_count;
      if (call_count == call || (call_count > call && kind == Kind::kFault)) {
        throw cuda::DeviceError(kind, "injected");
      }
    };
  }

  DeviceReport RunAndCheck(Timings* timings = nullptr) {
    DeviceReport report;
    const auto result =
        CompileAndRun(*engine, request, {.timings = timings, .device_report = &report});
    EXPECT_EQ(FindDifference(result, RunReference(request)), "");
    return report;
  }

  int CountCallsPerRun() {
    InjectFailure(0, Kind::kOutOfMemory);
    RunAndCheck();
    return call_count;
  }

  // This plan runs every kind of job but TupleJob.
  Request request = MakeRequest(
      {Drop{.ids = {1}}, Dedup{}, Expand{}, Unique{}, Partition{.shards = 3, .positions = true}},
      {MakeUniformBatch(90, 7)});
  std::shared_ptr<HostDriver> driver;
  std::shared_ptr<Device> device;
  std::optional<Engine> engine;
  int call_count = 0;
};

TEST_F(FailureTest, OutOfMemoryAtAnyCallFallsBackToCpuAndKeepsTheDevice) {
  // The last call only releases resources, after the result is complete.
  for (int call = 1, last_call = CountCallsPerRun(); call < last_call; ++call) {
    InjectFailure(call, Kind::kOutOfMemory);
    Timings timings;
    const DeviceReport report = RunAndCheck(&timings);
    EXPECT_EQ(report.fallback, absl::ResourceExhaustedError("injected")) << "call " << call;
    EXPECT_FALSE(report.used || timings[Phase::kToDevice]);
    EXPECT_EQ(driver->memory.counts().live_blocks, 0);
    EXPECT_TRUE(RunAndCheck().used);
  }
  EXPECT_EQ(driver->streams_created, 1);
}

TEST_F(FailureTest, FaultAtAnyCallFallsBackToCpuAndDisablesTheDevice) {
  for (int call = 1, last_call = CountCallsPerRun(); call <= last_call; ++call) {
    ReopenDevice();
    InjectFailure(call, Kind::kFault);
    EXPECT_EQ(RunAndCheck().fallback,
              call < last_call ? absl::InternalError("injected") : absl::OkStatus());
    EXPECT_EQ(device->fault(), absl::InternalError("injected")) << "call " << call;

    call_count = 0;
    const DeviceReport next_report = RunAndCheck();
    EXPECT_TRUE(!next_report.used && next_report.fallback.ok());
    EXPECT_EQ(call_count, 0);
  }
}

// The emulator defers each transfer, so ASan reports one whose host memory was freed too early.
TEST_F(FailureTest, HostAllocationFailureAtAnyCallIsResourceExhausted) {
  Batch batch = MakeUniformBatch(20, 1000);
  batch.weights = Array(std::vector<float>(20'000, 1));
  request =
      MakeRequest({Hash{}, Drop{.ids = {100}}, Partition{.shards = 2, .positions = true}}, {batch});
  StrictAllocator allocator;
  for (int64_t allocation_count = 0;; ++allocation_count) {
    allocator.FailAfter(allocation_count);
    const auto result = CompileAndRun(*engine, request, {.allocator = &allocator});
    if (result.ok()) {
      EXPECT_GT(allocation_count, 5);
      EXPECT_EQ(FindDifference(result, RunReference(request)), "");
      break;
    }
    ASSERT_EQ(result.status(), absl::ResourceExhaustedError("out of memory"));
    EXPECT_EQ(allocator.counts().live_blocks, 0);
  }
  EXPECT_EQ(device->fault(), absl::OkStatus());
}

TEST_F(FailureTest, InvalidInputIsRejectedWithoutADeviceFault) {
  request.plan.tables["ad"] = 50;
  EXPECT_TRUE(RunAndCheck().used);
  EXPECT_EQ(device->fault(), absl::OkStatus());
}

TEST_F(FailureTest, RowsWithEqualFingerprintsAreStillCompared) {
  driver->before_job = [](cuda::Job& job) {
    if (auto* match = std::get_if<cuda::MatchJob>(&job)) match->seed = {};
  };
  const Batch duplicate_rows{
      .keys = {"ad"}, .lengths = {2, 2}, .values = Array<int64_t>{1, 2, 1, 2}};
  request = MakeRequest({Dedup{}}, {duplicate_rows});
  EXPECT_TRUE(RunAndCheck().used);

  std::vector<Batch> different(4, duplicate_rows);
  different[0].values = Array<int64_t>{1, 2, 1, 3};
  different[1].weights = Array<float>{1, 0.0, 1, -0.0};
  different[2].lengths = {3, 1};
  different[3].keys = {"ad", "other"};
  for (const Batch& batch : different) {
    request.batches = {batch};
    EXPECT_TRUE(absl::IsAborted(RunAndCheck().fallback)) << DescribeRequest(request);
  }
  EXPECT_EQ(device->fault(), absl::OkStatus());
}

TEST_F(FailureTest, InconsistentKernelResultsAreFaults) {
  const std::vector<std::function<void(const cuda::Job&)>> corruptions = {
      [](const cuda::Job& job) {
        if (const auto* match = std::get_if<cuda::MatchJob>(&job)) match->first_equal[3] = 4;
      },
      [](const cuda::Job& job) {
        if (const auto* partition = std::get_if<cuda::PartitionJob>(&job)) {
          partition->shard_ends[partition->shard_count - 1] = 1 << 30;
        }
      },
      [](const cuda::Job& job) {
        const auto* partition = std::get_if<cuda::PartitionJob>(&job);
        if (partition != nullptr && partition->may_drop_ids) partition->out.lengths[4] = 1000;
      },
      [](const cuda::Job& job) {
        if (const auto* encode = std::get_if<cuda::EncodeJob>(&job)) encode->codes[3] = 99;
      },
      [](const cuda::Job& job) {
        if (const auto* encode = std::get_if<cuda::EncodeJob>(&job)) encode->first_indices[3] = 2;
      },
      [](const cuda::Job& job) {
        if (const auto* encode = std::get_if<cuda::EncodeJob>(&job)) encode->distinct_ends[0] = -1;
      },
      [](const cuda::Job& job) {
        if (const auto* partition = std::get_if<cuda::PartitionJob>(&job)) {
          partition->status->first_rejected_key = 1;
        }
      }};
  for (const auto& corruption : corruptions) {
    ReopenDevice();
    driver->after_job = corruption;
    EXPECT_TRUE(absl::IsInternal(RunAndCheck().fallback));
  }
}

TEST_F(FailureTest, PoolUnpinsAllPinnedBlocks) {
  request.batches = {MakeUniformBatch(900, 70)};
  RunAndCheck();
  const int64_t pinned_count = driver->pinned_blocks;
  EXPECT_GT(pinned_count, 0);
  RunAndCheck();
  EXPECT_EQ(driver->pinned_blocks, pinned_count);
  engine.reset();
  EXPECT_EQ(driver->pinned_blocks, 0);
}

TEST_F(FailureTest, PinFailuresAreCountedAndChangeNoResult) {
  EXPECT_EQ(device->pin_failures().count, 0);
  driver->pin_status = absl::ResourceExhaustedError("injected");
  const int64_t pinned_count = driver->pinned_blocks;
  EXPECT_TRUE(RunAndCheck().used);
  EXPECT_GT(device->pin_failures().count, 0);
  EXPECT_EQ(device->pin_failures().count, driver->pinned_blocks - pinned_count);
  EXPECT_EQ(device->pin_failures().last_error, driver->pin_status);
}

TEST(SelfCheckTest, RejectsDeviceWithAnyIncorrectOutput) {
  for (const auto column :
       {&Outputs::values, &Outputs::weights, &Outputs::positions, &Outputs::permutation}) {
    const auto driver = std::make_shared<HostDriver>();
    driver->after_job = [column](const cuda::Job& job) {
      const auto* partition = std::get_if<cuda::PartitionJob>(&job);
      if (partition != nullptr && partition->out.*column) (partition->out.*column).Set(9, -1);
    };
    const absl::Status status = Device::Open(driver).status();
    EXPECT_TRUE(std::string(status.message()).contains("the host failed its self-check: its "));
  }
}

TEST(SelfCheckTest, RejectsDeviceThatMatchesRowsIncorrectly) {
  const auto driver = std::make_shared<HostDriver>();
  driver->after_job = [](const cuda::Job& job) {
    if (const auto* match = std::get_if<cuda::MatchJob>(&job)) match->first_equal[9] = 0;
  };
  EXPECT_EQ(Device::Open(driver).status().message(),
            "the host failed its self-check: its dedup differs from the CPU's");
}

TEST(SelfCheckTest, RunsEveryJobAndEveryPartitionMethod) {
  const auto driver = std::make_shared<HostDriver>();
  std::set<size_t> job_kinds;
  std::set<cuda::PartitionMethod> methods;
  driver->after_job = [&](const cuda::Job& job) {
    job_kinds.insert(job.index());
    if (const auto* partition = std::get_if<cuda::PartitionJob>(&job))
      methods.insert(partition->method);
  };
  ASSERT_EQ(Device::Open(driver).status(), absl::OkStatus());
  EXPECT_EQ(job_kinds.size(), std::variant_size_v<cuda::Job>);
  EXPECT_EQ(methods.size(), 3);
}

TEST(SelfCheckTest, FailsIfTheDeviceFallsBackToCpu) {
  const auto driver = std::make_shared<HostDriver>();
  driver->before_call = [] { throw cuda::DeviceError(Kind::kOutOfMemory, "injected"); };
  EXPECT_EQ(Device::Open(driver).status().message(), "the host failed its self-check: injected");
}

}  // namespace
}  // namespace sparseprep::test
