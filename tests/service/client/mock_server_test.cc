// The C++ client against a mock server, for the behaviour of older and unresponsive servers.

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "grpcpp/server_builder.h"
#include "gtest/gtest.h"
#include "service/client/channel.h"
#include "service/codec/status_details.h"
#include "service/transport/metadata.h"
#include "sparseprep/client.h"
#include "sparseprep/error_location.h"
#include "sparseprep/v1/preprocessor.grpc.pb.h"

namespace sparseprep::test {
namespace {

using namespace std::chrono_literals;

// Set `limits`, `status` and `reject_reason` before the first call.
struct MockService final
    : v1::Preprocessor::WithStreamedUnaryMethod_Process<v1::Preprocessor::Service> {
  grpc::Status Describe(grpc::ServerContext* /*context*/, const v1::DescribeRequest* /*request*/,
                        v1::DescribeResponse* response) override {
    *response->mutable_limits() = limits;
    return grpc::Status::OK;
  }

  // Returns one empty shard, with no plan revision.
  grpc::Status StreamedProcess(
      grpc::ServerContext* context,
      grpc::ServerUnaryStreamer<v1::ProcessRequest, v1::ProcessResponse>* stream) override {
    if (is_unresponsive) {
      while (!context->IsCancelled()) std::this_thread::sleep_for(1ms);
      return grpc::Status::CANCELLED;
    }

    if (!reject_reason.empty()) context->AddTrailingMetadata(kRejectReasonKey, reject_reason);
    if (!status.ok()) return status;
    stream->SendInitialMetadata();
    v1::ProcessRequest request;
    if (!stream->Read(&request)) return grpc::Status::CANCELLED;
    ++request_count;
    if (request.batches_size() > 1 && request.batches(1).keys().empty()) {
      return {grpc::StatusCode::INVALID_ARGUMENT,
              "batch 1: lacks key \"a\", which the first batch has"};
    }
    last_request_was_deferred = context->client_metadata().contains(kDeferredRequestKey);
    stream->Write(MakeEmptyResponse());
    return grpc::Status::OK;
  }

  static v1::ProcessResponse MakeEmptyResponse() {
    v1::ProcessResponse response;
    response.add_shards();
    v1::Batch& batch = *response.mutable_batch();
    batch.add_keys("a");
    batch.set_batch_size(0);
    batch.mutable_lengths()->set_dtype(v1::DTYPE_INT32);
    batch.mutable_values()->set_dtype(v1::DTYPE_INT64);
    return response;
  }

  v1::Limits limits;
  grpc::Status status;
  std::string reject_reason;
  std::atomic<int> request_count = 0;
  std::atomic<bool> is_unresponsive = false;
  std::atomic<bool> last_request_was_deferred = false;
};

class MockServerTest : public testing::Test {
 protected:
  MockServerTest()
      : server_(grpc::ServerBuilder()
                    .AddListeningPort(address_, grpc::InsecureServerCredentials())
                    .RegisterService(&service_)
                    .BuildAndStart()) {}

  // Each id is encoded in one byte.
  absl::Status Process(int id_count, const Plan& plan = {}, Seconds timeout = 60s) const {
    const Batch batch{
        .keys = {"a"}, .lengths = {id_count}, .values = Array(std::vector<int64_t>(id_count, 1))};
    return client_.Process(EncodedPlan(plan), batch, {.timeout = timeout}).status();
  }

  absl::Status CallThroughChannel() const {
    v1::ProcessResponse response;
    return Channel::Open(address_, /*tls=*/std::nullopt)
        .value()
        ->Call(kProcessMethod, v1::ProcessRequest(), response, Deadline(60s));
  }

  const std::string address_ = "unix:" + testing::TempDir() + "mock-" + std::to_string(getpid());
  MockService service_;
  const std::unique_ptr<grpc::Server> server_;
  const Client client_{{.address = address_}};
};

TEST_F(MockServerTest, OlderServerGetsTheKeysOfEveryBatchAfterOneRejection) {
  const std::vector<Batch> batches(2, {.keys = {"a"}, .lengths = {0}});
  for (const int expected_request_count : {2, 3}) {
    EXPECT_EQ(client_.Process(EncodedPlan(Plan{}), batches).status(), absl::OkStatus());
    EXPECT_EQ(service_.request_count, expected_request_count);
  }
}

TEST_F(MockServerTest, RequestsOver16KiBAreDeferredFromATimeoutUntilASuccess) {
  const auto time_out = [&] {
    service_.is_unresponsive = true;
    EXPECT_TRUE(absl::IsDeadlineExceeded(Process(1, {}, 100ms)));
    service_.is_unresponsive = false;
  };
  const auto is_deferred = [&](int id_count) {
    EXPECT_EQ(Process(id_count), absl::OkStatus());
    return service_.last_request_was_deferred.load();
  };
  EXPECT_FALSE(is_deferred(17'000));
  time_out();
  EXPECT_TRUE(is_deferred(17'000));
  EXPECT_FALSE(is_deferred(17'000));
  time_out();
  EXPECT_FALSE(is_deferred(16'000));
}

TEST_F(MockServerTest, TimeoutBeforeAnyResponseDoesNotCountAsReachingTheServer) {
  service_.is_unresponsive = true;
  const std::unique_ptr<Channel> channel = Channel::Open(address_, /*tls=*/std::nullopt).value();
  v1::ProcessResponse response;
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      channel->Call(kProcessMethod, v1::ProcessRequest(), response, Deadline(100ms))));
  EXPECT_FALSE(channel->was_reached());
}

TEST_F(MockServerTest, MaxSharedBytesOfZeroMeansUnknown) {
  service_.limits.set_max_request_bytes(1000);
  EXPECT_EQ(Process(3'000'000), absl::OkStatus());
}

TEST_F(MockServerTest, ReplyWithAnOlderPlanRevisionIsUnimplemented) {
  EXPECT_EQ(Process(1), absl::OkStatus());
  const absl::Status status =
      Process(1, {.stages = {Partition{.shards = 1, .keep_ids_keys = {"a"}}}});
  EXPECT_TRUE(absl::IsUnimplemented(status)) << status;
  EXPECT_TRUE(absl::StrContains(status.message(), address_)) << status;
}

TEST_F(MockServerTest, KeyHealthFromAnOlderServerIsUnimplemented) {
  const Batch batch{.keys = {"a"}};
  const absl::Status status =
      client_.Process(EncodedPlan(Plan{}), batch, {.key_health = true}).status();
  EXPECT_TRUE(absl::IsUnimplemented(status)) << status;
}

TEST_F(MockServerTest, RejectionOfTablesOrNewerStagesByAnOlderServerIsUnimplemented) {
  service_.status = {grpc::INVALID_ARGUMENT, "the request has no batches"};
  const EncodedPlan plan(Plan{.stages = {Extract{}}});
  const absl::Status status = client_.ProcessTables(plan, Table{}).status();
  EXPECT_TRUE(absl::IsUnimplemented(status)) << status;
  EXPECT_TRUE(absl::StrContains(status.message(), address_ + " is too old")) << status;
  EXPECT_TRUE(absl::IsUnimplemented(Process(1, {.stages = {Unique{}}})));
  EXPECT_TRUE(absl::IsInvalidArgument(Process(1)));

  service_.limits.set_max_table_parts(1);
  EXPECT_TRUE(absl::IsInvalidArgument(client_.ProcessTables(plan, Table{}).status()));
}

TEST_F(MockServerTest, RejectReasonIsReadFromTheTrailer) {
  service_.status = {grpc::UNAVAILABLE, "any message"};
  service_.reject_reason = kOverloadedReason;
  const absl::Status status = CallThroughChannel();
  EXPECT_TRUE(HasRejectReason(status, kOverloadedReason));
  EXPECT_FALSE(HasRejectReason(status, kSharedTensorsTooLargeReason));
}

TEST_F(MockServerTest, TruncatedStatusDetailsAreIgnored) {
  const ErrorLocation location{.batch = 0, .key = "", .row = 7};
  const std::string details =
      EncodeStatusDetails(AddErrorLocation(absl::InvalidArgumentError("invalid"), location));
  for (size_t size = 0; size <= details.size(); ++size) {
    service_.status = {grpc::INVALID_ARGUMENT, "invalid", details.substr(0, size)};
    const absl::Status status = Process(1);
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
    EXPECT_EQ(GetErrorLocation(status), size == details.size() ? location : ErrorLocation{});
  }
}

TEST_F(MockServerTest, RejectReasonIsNotReadFromTheMessage) {
  service_.status = {grpc::UNAVAILABLE, "the server is full"};
  EXPECT_FALSE(HasRejectReason(CallThroughChannel(), kOverloadedReason));
}

}  // namespace
}  // namespace sparseprep::test
