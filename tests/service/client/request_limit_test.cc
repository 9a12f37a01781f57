// The C++ client's rejection of oversized requests, against a server in this process.

#include <unistd.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "service/server/rpc/server.h"
#include "sparseprep/client.h"

namespace sparseprep::test {
namespace {

// 24 MB of int64 ids.
constexpr int kOversizedIdCount = 3'000'000;

class CountingAllocator final : public Allocator {
 public:
  std::shared_ptr<void> Allocate(size_t bytes) override {
    allocated_bytes += bytes;
    return pool_.Allocate(bytes);
  }

  size_t allocated_bytes = 0;

 private:
  BufferPool pool_;
};

// The parameter is ClientOptions::shared_memory.
class RequestLimitTest : public testing::TestWithParam<bool> {
 protected:
  void StartServer(ServerOptions options) {
    server_.reset();
    options.listen = address_;
    server_ = Server::Start(options).value();
  }

  // All ids are 1, except `outlier`, at an index that the client's sampling skips.
  absl::Status Process(int64_t outlier, int id_count = kOversizedIdCount) const {
    std::vector<int64_t> ids(id_count, 1);
    ids[1] = outlier;
    const Batch batch{.keys = {"a"}, .lengths = {id_count}, .values = Array(std::move(ids))};
    return client_.Process(EncodedPlan(Plan{}), batch).status();
  }

  const std::string address_ = "unix:" + testing::TempDir() + "limit-" + std::to_string(getpid());
  const std::shared_ptr<CountingAllocator> allocator_ = std::make_shared<CountingAllocator>();
  std::unique_ptr<Server> server_;
  const Client client_{{.address = address_, .allocator = allocator_, .shared_memory = GetParam()}};
};

TEST_P(RequestLimitTest, RejectsBeforeEncodingUnlessTheNarrowestEncodingFits) {
  StartServer({.max_request_bytes = 7'000'000});
  const absl::Status status = Process(65'536);
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_TRUE(absl::StrContains(status.message(), "at least 12000004 bytes; the limit is 7000000"))
      << status;
  EXPECT_EQ(allocator_->allocated_bytes, 0);
  EXPECT_EQ(Process(65'535), absl::OkStatus());
}

TEST_P(RequestLimitTest, RefreshesTheLimitBeforeRejecting) {
  StartServer({.max_request_bytes = 1'000'000});
  EXPECT_TRUE(absl::IsResourceExhausted(Process(1)));
  StartServer({});
  EXPECT_EQ(Process(1), absl::OkStatus());
}

TEST_P(RequestLimitTest, TheMemoryBudgetLimitsOnlyTensorsInTheMessage) {
  StartServer({.memory_budget = 128 << 20});
  EXPECT_EQ(Process(int64_t{1} << 40, 2 * kOversizedIdCount).code(),
            GetParam() ? absl::StatusCode::kOk : absl::StatusCode::kResourceExhausted);
}

INSTANTIATE_TEST_SUITE_P(SharedMemory, RequestLimitTest, testing::Bool());

}  // namespace
}  // namespace sparseprep::test
