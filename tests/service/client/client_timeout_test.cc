// The C++ client's timeouts, against a server process that is suspended.

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "service/client/deadline.h"
#include "service/client/segment_pool.h"
#include "sparseprep/client.h"
#include "tests/soak/server_process.h"

namespace sparseprep::test {
namespace {

using namespace std::chrono_literals;

// Larger than a socket's buffers.
constexpr int kLargeIdCount = 2'000'000;
constexpr int64_t kWideId = int64_t{1} << 40;

// Shorter than the client's default timeout and gRPC's keepalive timeout.
constexpr auto kHangTimeout = 5s;

Batch MakeBatch(Array<int64_t> ids) {
  return {.keys = {"a"}, .lengths = {static_cast<int32_t>(ids.size())}, .values = std::move(ids)};
}

std::string GetSocketPath() { return testing::TempDir() + "suspended-" + std::to_string(getpid()); }

enum class Transport { kTcp, kUnixSocket, kSharedMemory };

class SuspendedServerTest : public testing::TestWithParam<Transport> {
 protected:
  // gRPC writes only what the flow-control window allows, and large calls widen that.
  SuspendedServerTest() {
    for (int call = 0; call < 4; ++call) EXPECT_TRUE(Process(batch_, 60s).ok());
    server_.Suspend();
  }
  ~SuspendedServerTest() override { server_.Resume(); }

  absl::Status Process(const Batch& batch, Seconds timeout) const {
    return client_->Process(plan_, batch, {.timeout = timeout}).status();
  }

  // Resumes the server if `function` hangs, so that the test fails instead.
  template <class Function>
  void ExpectNoHang(Function function) {
    std::future<void> done = std::async(std::launch::async, function);
    if (done.wait_for(kHangTimeout) == std::future_status::ready) return;
    ADD_FAILURE() << "blocked while the server was suspended";
    server_.Resume();
  }

  soak::ServerProcess server_{
      GetParam() == Transport::kTcp ? "127.0.0.1:0" : "unix:" + GetSocketPath(), {"--threads=1"}};
  std::optional<Client> client_{
      std::in_place, ClientOptions{.address = server_.address(),
                                   .shared_memory = GetParam() == Transport::kSharedMemory}};
  const EncodedPlan plan_{Plan{}};
  const Batch batch_ = MakeBatch(Array(std::vector(kLargeIdCount, kWideId)));
};

TEST_P(SuspendedServerTest, ConcurrentCallsAndTheDestructorReturn) {
  ExpectNoHang([&] {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        const std::vector ids(kLargeIdCount, kWideId);  // Freed while the write is still blocked.
        const absl::Status status = Process(MakeBatch({ids, nullptr}), 200ms);
        EXPECT_TRUE(absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status)) << status;
      });
    }
    callers.clear();
    client_.reset();
  });
}

TEST_P(SuspendedServerTest, RepeatedTimeoutsKeepAtMostOneRequestAndTheClientRecovers) {
  std::vector<std::weak_ptr<const void>> requests;
  ExpectNoHang([&] {
    for (int call = 0; call < 4; ++call) {
      const Array<int64_t> ids(std::vector(kLargeIdCount, kWideId));
      requests.emplace_back(ids.owner());
      EXPECT_FALSE(Process(MakeBatch(ids), 100ms).ok());
    }
  });
  const auto wait_for_live_count = [&](int max_count) {
    const auto is_live = [](const auto& request) { return !request.expired(); };
    return Deadline(kHangTimeout).Wait([&](Seconds) {
      std::this_thread::sleep_for(1ms);
      return std::ranges::count_if(requests, is_live) <= max_count;
    });
  };
  EXPECT_TRUE(wait_for_live_count(1));
  server_.Resume();
  EXPECT_EQ(Process(batch_, 60s), absl::OkStatus());
  EXPECT_TRUE(wait_for_live_count(0));
}

INSTANTIATE_TEST_SUITE_P(Transports, SuspendedServerTest,
                         testing::Values(Transport::kTcp, Transport::kUnixSocket,
                                         Transport::kSharedMemory));

TEST(SegmentPool, PendingRegistrationDoesNotDelayAnotherCallsTimeout) {
  const std::string path = GetSocketPath();
  const soak::ServerProcess server("unix:" + path, {"--threads=1"});
  server.Suspend();
  SegmentPool pool(path);
  const auto lease_times_out = [&](Seconds timeout) {
    return SegmentPool::Lease(pool, 1000, Deadline(timeout)).timed_out();
  };
  // This lease waits one second for the server's response.
  std::future<bool> pending = std::async(std::launch::async, lease_times_out, 60s);
  std::this_thread::sleep_for(200ms);
  pool.RecordCallAndEvictIdleSegment();
  EXPECT_TRUE(lease_times_out(10ms));
  EXPECT_EQ(pending.wait_for(50ms), std::future_status::timeout);
  EXPECT_TRUE(pending.get());
  server.Resume();
}

TEST(Deadline, ExcludesAWaitThatOverrunsItsTimeout) {
  const Deadline deadline(300ms);
  int wait_count = 0;
  EXPECT_TRUE(deadline.Wait([&](Seconds) {
    if (wait_count == 0) std::this_thread::sleep_for(400ms);
    return ++wait_count == 2;
  }));
  EXPECT_GT(deadline.suspended_time(), 350ms);
}

TEST(Deadline, IncludesCpuTime) {
  const Deadline deadline(300ms);
  for (const std::clock_t start = std::clock(); std::clock() - start < CLOCKS_PER_SEC * 2 / 5;) {
  }
  EXPECT_LT(deadline.GetRemainingTime(), 0s);
}

}  // namespace
}  // namespace sparseprep::test
