#include "service/server/rpc/server.h"

#include <filesystem>
#include <fstream>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "gtest/gtest.h"
#include "service/common/address.h"
#include "service/common/log.h"
#include "service/transport/metadata.h"
#include "sparseprep/v1/preprocessor.grpc.pb.h"
#include "tests/service/messages.h"

namespace sparseprep::test {
namespace {

namespace fs = std::filesystem;

constexpr char kAnyPort[] = "127.0.0.1:0";

std::shared_ptr<grpc::Channel> OpenChannel(const Server& server) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(server.address(), grpc::InsecureChannelCredentials(), arguments);
}

class Client {
 public:
  explicit Client(const Server& server) : stub_(v1::Preprocessor::NewStub(OpenChannel(server))) {}

  // Sends an empty request that declares `declared_bytes`. Returns its reject-reason trailer.
  std::string FetchRejectReason(int64_t declared_bytes, grpc::StatusCode expected_code) const {
    grpc::ClientContext context;
    context.AddMetadata(kRequestBytesKey, std::to_string(declared_bytes));
    v1::ProcessResponse response;
    EXPECT_EQ(stub_->Process(&context, v1::ProcessRequest(), &response).error_code(),
              expected_code);
    return GetMetadataValue(context.GetServerTrailingMetadata(), kRejectReasonKey);
  }

  // Sends one row of `id_count` ids with an empty plan. On success, expects the same ids in the
  // response.
  grpc::StatusCode EchoIds(int id_count,
                           grpc_compression_algorithm compression = GRPC_COMPRESS_NONE) const {
    v1::ProcessRequest request = ParseRequest("batches {keys: 'a' values {dtype: DTYPE_INT32}}");
    v1::Batch& batch = *request.mutable_batches(0);
    batch.mutable_lengths()->add_int32s(id_count);
    batch.mutable_values()->set_raw(ToRawBytes(std::vector<int32_t>(id_count, id_count)));
    grpc::ClientContext context;
    context.set_compression_algorithm(compression);
    v1::ProcessResponse response;
    const grpc::Status status = stub_->Process(&context, request, &response);
    EXPECT_TRUE(!status.ok() || response.batch().values().raw() == batch.values().raw());
    return status.error_code();
  }

 private:
  std::unique_ptr<v1::Preprocessor::Stub> stub_;
};

TEST(Server, RejectsRequestsOverItsLimitsAndKeepsServing) {
  const auto server =
      Server::Start({.listen = kAnyPort, .max_request_bytes = 100'000, .max_output_bytes = 50'000})
          .value();
  const Client client(*server);
  EXPECT_EQ(client.EchoIds(30'000), grpc::RESOURCE_EXHAUSTED);
  EXPECT_EQ(client.EchoIds(20'000), grpc::RESOURCE_EXHAUSTED);
  EXPECT_EQ(client.EchoIds(10'000, GRPC_COMPRESS_GZIP), grpc::UNIMPLEMENTED);
  EXPECT_EQ(client.EchoIds(10'000), grpc::OK);
}

TEST(Server, OverloadRejectionHasTheRejectReasonTrailer) {
  constexpr int64_t kDeclaredBytes = 40 << 20;  // The budget admits one such request at a time.
  const auto server = Server::Start({.listen = kAnyPort, .memory_budget = 128 << 20}).value();

  // This call is admitted, and never sends its request.
  grpc::GenericStub stub(OpenChannel(*server));
  grpc::CompletionQueue completion_queue;
  const auto wait_for_event = [&] {
    void* tag = nullptr;
    bool ok = false;
    EXPECT_TRUE(completion_queue.Next(&tag, &ok) && ok);
  };
  grpc::ClientContext context;
  context.AddMetadata(kRequestBytesKey, std::to_string(kDeclaredBytes));
  context.AddMetadata(kDeferredRequestKey, "1");
  const auto call =
      stub.PrepareCall(&context, "/sparseprep.v1.Preprocessor/Process", &completion_queue);
  call->StartCall(&context);
  wait_for_event();
  call->ReadInitialMetadata(&context);
  wait_for_event();

  const Client client(*server);
  EXPECT_EQ(client.FetchRejectReason(kDeclaredBytes, grpc::UNAVAILABLE), "overloaded");
  EXPECT_EQ(client.FetchRejectReason(4 * kDeclaredBytes, grpc::RESOURCE_EXHAUSTED), "");

  context.TryCancel();
  grpc::Status status;
  call->Finish(&status, &context);
  wait_for_event();
  completion_queue.Shutdown();
}

TEST(Server, ShutdownUnderLoadReturnsOkOrUnavailableToEachCaller) {
  auto server = Server::Start({.listen = kAnyPort, .threads = 2}).value();
  const Client client(*server);
  std::latch all_served(6);
  std::vector<std::jthread> callers(6);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      grpc::StatusCode code = client.EchoIds(1);
      EXPECT_EQ(code, grpc::OK);
      all_served.count_down();
      for (int i = 0; i < 10'000 && code == grpc::OK; ++i) code = client.EchoIds(50'000);
      EXPECT_EQ(code, grpc::UNAVAILABLE);
    });
  }
  all_served.wait();
  server.reset();
}

TEST(Server, DoesNotStartIfResidentSizeExceedsHalfOfTheBudget) {
  const std::string resident_buffer(size_t{65} << 20, 'x');
  const absl::Status status =
      Server::Start({.listen = kAnyPort, .memory_budget = 128 << 20, .watch_resident_memory = true})
          .status();
  EXPECT_THAT(std::string(status.message()),
              testing::HasSubstr("over half of its budget of 128 MiB"));
  EXPECT_EQ(resident_buffer.find_first_not_of('x'), std::string::npos);  // Prevents elision.
}

TEST(Server, DoesNotShareAPort) {
  const auto first = Server::Start({.listen = kAnyPort}).value();
  EXPECT_EQ(Server::Start({.listen = first->address()}).status().message(),
            "cannot listen on " + first->address() + ": Address already in use");
}

TEST(Server, UnixSocketIsPrivateAndNeverReplacesAPathInUse) {
  const fs::path path = fs::temp_directory_path() / ("sparseprep-" + std::to_string(getpid()));
  const ServerOptions options = {.listen = "unix:" + path.string()};
  std::ofstream(path) << "a file";
  EXPECT_FALSE(Server::Start(options).ok());
  ASSERT_TRUE(fs::remove(path));

  auto server = Server::Start(options).value();
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_FALSE(Server::Start(options).ok());
  EXPECT_EQ(Client(*server).EchoIds(3), grpc::OK);
  server.reset();
  EXPECT_FALSE(fs::exists(path));
}

TEST(Address, ParsesOnlyHostPortAndUnixAddresses) {
  for (const char* text : {"localhost:0", "[::1]:65535", "unix:/a/b", "unix:b"}) {
    EXPECT_EQ(Address::Parse(text)->ToString(), text);
  }
  EXPECT_EQ(Address::Parse("unix:///a/b")->ToString(), "unix:/a/b");
  for (const char* text :
       {"", "50051", ":1", "a:", "a:65536", "a:-1", "::1", "unix:", "unix:a?b"}) {
    EXPECT_FALSE(Address::Parse(text).ok()) << text;
  }
}

TEST(LogThrottle, AdmitsOneEventASecondAndCountsTheRest) {
  using std::chrono::milliseconds;
  LogThrottle throttle;
  const auto start = LogThrottle::Clock::now();
  EXPECT_EQ(throttle.TryAcquire(start), 0);
  EXPECT_FALSE(throttle.TryAcquire(start + milliseconds(1)));
  EXPECT_FALSE(throttle.TryAcquire(start + milliseconds(999)));
  EXPECT_EQ(throttle.TryAcquire(start + milliseconds(1000)), 2);
  EXPECT_EQ(throttle.TryAcquire(start + milliseconds(2000)), 0);
}

}  // namespace
}  // namespace sparseprep::test
