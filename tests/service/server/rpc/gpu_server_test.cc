// Tests a server whose GPU is emulated by HostDriver, which allows fault injection.

#include <array>
#include <chrono>
#include <string>

#include "gtest/gtest.h"
#include "service/server/rpc/device_failure_log.h"
#include "service/server/rpc/server.h"
#include "sparseprep/client.h"
#include "tests/core/requests.h"
#include "tests/service/scrape.h"
#include "tests/support/compare.h"
#include "tests/support/host_driver.h"

namespace sparseprep::test {
namespace {

using Kind = cuda::DeviceError::Kind;

class GpuServer : public testing::Test {
 protected:
  void SetUp() override {
    driver->before_call = [this] {
      if (const std::optional<Kind> kind = failure.load())
        throw cuda::DeviceError(*kind, "injected");
    };
    gpu = Device::Open(driver).value();
    server =
        Server::Start({.listen = "127.0.0.1:0", .metrics = "127.0.0.1:0", .device = gpu}).value();
    client.emplace(ClientOptions{.address = server->address()});
  }

  // Checks the result, and returns what the server logged.
  std::string ProcessAndCaptureLog() const {
    const Request request = MakeRequest({Partition{.shards = 3}}, {MakeUniformBatch(5000, 7)});
    testing::internal::CaptureStderr();
    const absl::StatusOr<Reply> reply = client->Process(EncodedPlan(request.plan), request.batches);
    std::string log = testing::internal::GetCapturedStderr();
    EXPECT_EQ(FindDifference(reply.value().result, RunReference(request)), "");
    return log;
  }

  std::optional<double> GetStageSampleCount(const std::string& device,
                                            const std::string& stage) const {
    return ScrapeMetric(*server->metrics_address(),
                        "sparseprep_stage_duration_seconds_count{device=\"" + device +
                            "\",stage=\"" + stage + "\"}");
  }

  std::optional<double> GetFallbackCount(const std::string& reason) const {
    return ScrapeMetric(*server->metrics_address(),
                        "sparseprep_device_fallbacks_total{reason=\"" + reason + "\"}");
  }

  std::optional<double> GetPinFailureCount() const {
    return ScrapeMetric(*server->metrics_address(), "sparseprep_device_pin_failures_total");
  }

  void InjectPinFailure(const std::string& message) const {
    driver->pin_status = absl::ResourceExhaustedError(message);
    std::array<char, 64> block{};
    gpu->pinner()->Pin(block.data(), block.size());
  }

  std::atomic<std::optional<Kind>> failure;
  std::shared_ptr<HostDriver> driver = std::make_shared<HostDriver>();
  std::shared_ptr<Device> gpu;
  std::unique_ptr<Server> server;
  std::optional<Client> client;
};

TEST_F(GpuServer, ReportsItsDeviceAndStageTimings) {
  EXPECT_EQ(client->Describe().value().devices.at(0).name, "cuda");
  EXPECT_EQ(ProcessAndCaptureLog(), "");
  for (const char* stage : {"decode", "to_device", "partition", "from_device"}) {
    EXPECT_EQ(GetStageSampleCount("cuda", stage), 1) << stage;
  }
  EXPECT_EQ(GetStageSampleCount("cpu", "partition"), 0);
  EXPECT_GT(driver->pinned_blocks, 0);
}

TEST_F(GpuServer, OutOfMemoryIsLoggedCountedAndTransient) {
  failure = Kind::kOutOfMemory;
  EXPECT_TRUE(ProcessAndCaptureLog().contains(
      "a request failed on the GPU and fell back to the CPU: injected"));
  failure = std::nullopt;
  ProcessAndCaptureLog();
  EXPECT_EQ(GetFallbackCount("out_of_memory"), 1);
  EXPECT_EQ(GetStageSampleCount("cpu", "partition"), 1);
  EXPECT_EQ(GetStageSampleCount("cuda", "partition"), 1);
  EXPECT_EQ(ScrapeMetric(*server->metrics_address(), "sparseprep_device_usable"), 1);
}

TEST_F(GpuServer, FaultIsLoggedCountedAndPermanent) {
  failure = Kind::kFault;
  EXPECT_TRUE(ProcessAndCaptureLog().contains("the GPU faulted"));
  failure = std::nullopt;
  EXPECT_EQ(ProcessAndCaptureLog(), "");
  EXPECT_EQ(GetFallbackCount("fault"), 1);
  EXPECT_EQ(GetStageSampleCount("cpu", "partition"), 2);
  EXPECT_EQ(ScrapeMetric(*server->metrics_address(), "sparseprep_device_usable"), 0);
}

TEST_F(GpuServer, PinFailureIsLoggedCountedAndDoesNotCauseFallback) {
  EXPECT_EQ(GetPinFailureCount(), 0);
  driver->pin_status = absl::ResourceExhaustedError("injected");
  const std::string log = ProcessAndCaptureLog();
  EXPECT_TRUE(log.contains("cannot pin host memory, so GPU transfers are slower: injected")) << log;
  EXPECT_TRUE(log.contains("lower --memory-budget")) << log;
  EXPECT_GT(GetPinFailureCount(), 0);
  EXPECT_EQ(GetPinFailureCount(), gpu->pin_failures().count);
  EXPECT_EQ(GetStageSampleCount("cuda", "partition"), 1);
  EXPECT_EQ(ScrapeMetric(*server->metrics_address(), "sparseprep_device_usable"), 1);
}

TEST_F(GpuServer, PinFailureLogIsRateLimitedAndSkipsLoggedFailures) {
  DeviceFailureLog failure_log(gpu);
  const auto start_time = LogThrottle::Clock::now();
  const auto capture_log = [&](int elapsed_milliseconds) {
    testing::internal::CaptureStderr();
    failure_log.LogPinFailures(start_time + std::chrono::milliseconds(elapsed_milliseconds));
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(capture_log(0), "");
  InjectPinFailure("first");
  EXPECT_TRUE(capture_log(0).contains("first (failures since start-up: 1)"));
  InjectPinFailure("second");
  InjectPinFailure("third");
  EXPECT_EQ(capture_log(999), "");
  EXPECT_TRUE(capture_log(1000).contains("third (failures since start-up: 3)"));
  EXPECT_EQ(capture_log(5000), "");
  EXPECT_EQ(GetPinFailureCount(), 3);
}

TEST_F(GpuServer, PinFailureAfterFaultIsNotLogged) {
  failure = Kind::kFault;
  ProcessAndCaptureLog();
  InjectPinFailure("injected");
  EXPECT_EQ(ProcessAndCaptureLog(), "");
}

}  // namespace
}  // namespace sparseprep::test
