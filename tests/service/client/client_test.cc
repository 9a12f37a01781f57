// The C++ client against a server in this process.

#include "sparseprep/client.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "service/codec/reply.h"
#include "service/codec/reply_decoder.h"
#include "service/codec/request_encoder.h"
#include "service/codec/status_details.h"
#include "service/server/rpc/server.h"
#include "sparseprep/engine.h"
#include "sparseprep/error_location.h"
#include "tests/service/idle_port.h"
#include "tests/support/arrays.h"
#include "tests/support/compare.h"
#include "tests/support/random_requests.h"
#include "tests/support/reference.h"

namespace sparseprep::test {
namespace {

const Plan kTwoShards = {.tables = {{"a", 10}}, .stages = {Partition{.shards = 2}}};

Batch MakeSingleRowBatch(const std::vector<int64_t>& ids) {
  return {.keys = {"a"}, .lengths = {static_cast<int32_t>(ids.size())}, .values = Array(ids)};
}

testing::AssertionResult HasError(const absl::Status& status, absl::StatusCode code,
                                  const std::string& expected_text) {
  if (status.code() == code && absl::StrContains(status.message(), expected_text)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status;
}

class ClientTest : public testing::Test {
 protected:
  // Returns how the server's result differs from `expected`, or its status from the engine's.
  std::string FindDifferenceThroughServer(const Request& request,
                                          const ExpectedResult& expected) const {
    const EncodedPlan plan(request.plan);
    for (const bool enabled : {false, true}) {
      const absl::StatusOr<Reply> reply =
          client.Process(plan, request.batches, {.narrow_ids = enabled, .offsets = enabled});
      const absl::StatusOr<Result> engine_result = CompileAndRun(engine, request);
      if (reply.status().code() != engine_result.status().code()) return reply.status().ToString();
      if (!reply.ok()) continue;
      std::string difference =
          FindDifference(reply->result, expected, {.narrow_ids = enabled, .offsets = enabled});
      if (!difference.empty()) return difference;
    }
    return "";
  }

  const std::unique_ptr<Server> server =
      Server::Start({.listen = "127.0.0.1:0", .threads = 2, .max_output_bytes = 1 << 28}).value();
  const Client client{{.address = server->address()}};
  const Engine engine{{.max_output_bytes = 1 << 28}};
};

TEST_F(ClientTest, MatchesTheConformanceCases) {
  for (const char* file : {"fbgemm.jsonl", "caffe2.jsonl"}) {
    const std::vector<Case> cases =
        LoadCases(std::filesystem::path(SPARSEPREP_SOURCE_DIR) / "tests/conformance" / file);
    ASSERT_FALSE(cases.empty());
    for (const Case& test_case : cases) {
      ExpectedResult expected = RunReference(test_case.request);
      std::get<ReferenceOutput>(expected).tensors = test_case.expected;
      EXPECT_EQ(FindDifferenceThroughServer(test_case.request, expected), "") << test_case.name;
    }
  }
}

TEST_F(ClientTest, RandomRequestsMatchTheEngine) {
  constexpr Scale kSmall{.max_batches = 4, .max_keys = 5, .max_samples = 30, .max_ids = 200};
  constexpr Scale kLarge{.max_batches = 2, .max_keys = 3, .max_samples = 9000, .max_ids = 50'000};
  for (int seed = 0; seed < 600; ++seed) {
    RandomGenerator rng(seed);
    const GeneratorOptions generator_options{.scale = seed % 30 == 0 ? kLarge : kSmall,
                                             .partition = rng.BernoulliOneIn(2),
                                             .any_stages = !rng.BernoulliOneIn(4)};
    Request request = GenerateRandomRequest(rng, generator_options);
    if (rng.BernoulliOneIn(4)) CorruptRequest(rng, request);
    ASSERT_EQ(FindDifferenceThroughServer(request, RunReference(request)), "")
        << "seed " << seed << "\n"
        << DescribeRequest(request);
  }
}

TEST_F(ClientTest, IdsAreNarrowOnlyIfTheCallerAllows) {
  const EncodedPlan plan(kTwoShards);
  const Reply wide = client.Process(plan, MakeSingleRowBatch({7, 1})).value();
  const Reply narrow =
      client.Process(plan, MakeSingleRowBatch({7, 1}), {.narrow_ids = true}).value();
  EXPECT_TRUE(std::holds_alternative<Array<int64_t>>(wide.result.batch.values));
  EXPECT_TRUE(std::holds_alternative<Array<int32_t>>(narrow.result.batch.values));
  EXPECT_EQ(narrow.result.batch.id_type, IdType::kInt64);
  EXPECT_EQ(Widen(narrow.result.batch.values), (std::vector<int64_t>{1, 2}));
}

TEST_F(ClientTest, EncodesSmallIdsInOneByteAndReturnsServerTimings) {
  const Reply reply =
      client.Process(EncodedPlan(kTwoShards), MakeSingleRowBatch(std::vector<int64_t>(10'000, 7)))
          .value();
  EXPECT_EQ(reply.request_bytes / 1000, 10);
  EXPECT_EQ(reply.reply_bytes / 1000, 10);
  EXPECT_EQ(std::ranges::count(reply.timings, "partition", &Reply::Timing::stage), 1);
}

TEST_F(ClientTest, MostlyZeroLengthsAreSparseInTheReply) {
  std::vector<int32_t> lengths(50'000);
  lengths[123] = 2;
  Request request{kTwoShards, {MakeSingleRowBatch({7, 1})}};
  request.batches[0].lengths = Array(lengths);
  EXPECT_EQ(FindDifferenceThroughServer(request, RunReference(request)), "");
  EXPECT_LT(client.Process(EncodedPlan(kTwoShards), request.batches).value().reply_bytes, 5000);
}

TEST_F(ClientTest, ConcurrentCallersReceiveTheirOwnReplies) {
  const EncodedPlan plan(Plan{});
  std::vector<std::jthread> callers(6);
  for (int64_t caller = 0; caller < std::ssize(callers); ++caller) {
    callers[caller] = std::jthread([&, caller] {
      for (int64_t call = 0; call < 50; ++call) {
        const std::vector<int64_t> ids(3000, caller << 32 | call);
        EXPECT_EQ(Widen(client.Process(plan, MakeSingleRowBatch(ids)).value().result.batch.values),
                  ids);
      }
    });
  }
}

TEST_F(ClientTest, ErrorNamesTheServerAndTheCause) {
  const absl::Status status =
      client.Process(EncodedPlan(kTwoShards), MakeSingleRowBatch({99})).status();
  EXPECT_TRUE(HasError(status, absl::StatusCode::kInvalidArgument, "99"));
  EXPECT_TRUE(HasError(status, absl::StatusCode::kInvalidArgument, server->address()));
}

TEST_F(ClientTest, ErrorHasItsLocation) {
  const EncodedPlan plan({.tables = {{"a", 10}}, .stages = {Merge{}, Bounds{}}});
  const std::vector<Batch> batches = {
      MakeSingleRowBatch({1}),
      {.keys = {"a"}, .lengths = {1, 0, 1}, .values = Array<int64_t>{1, 99}}};
  EXPECT_EQ(GetErrorLocation(client.Process(plan, batches).status()),
            (ErrorLocation{.batch = 1, .key = "a", .row = 2}));
}

TEST_F(ClientTest, ErrorLocationOmitsOnlyAKeyThatIsTooLongForTheTrailers) {
  for (const size_t size : {kMaxStatusDetailsKeyBytes, kMaxStatusDetailsKeyBytes + 1, 100'000UZ}) {
    const std::string key(size, '\1');
    const EncodedPlan plan({.stages = {Select{.keys = {key}}}});
    const absl::Status status = client.Process(plan, MakeSingleRowBatch({1})).status();
    EXPECT_TRUE(HasError(status, absl::StatusCode::kInvalidArgument, "which the batch lacks"));
    EXPECT_EQ(GetErrorLocation(status).key,
              size == kMaxStatusDetailsKeyBytes ? std::optional(key) : std::nullopt);
  }
}

TEST_F(ClientTest, CheckHealthAndDescribeSucceed) {
  EXPECT_EQ(client.CheckHealth(), absl::OkStatus());
  const ServerDescription description = client.Describe().value();
  EXPECT_EQ(description.version, SPARSEPREP_VERSION);
  EXPECT_EQ(description.devices.at(0).threads, 2);
  EXPECT_EQ(description.limits.max_output_bytes, 1 << 28);
}

TEST(Client, ConnectErrorNamesTheAddress) {
  const UnresponsivePort port;
  const Client client(
      {.address = port.address(), .connect_timeout = std::chrono::milliseconds(20)});
  const std::string expected_text = "cannot reach a server at " + port.address();
  for (const absl::Status& status :
       {client.CheckHealth(), client.Describe().status(),
        client.Process(EncodedPlan({}), MakeSingleRowBatch({1})).status()}) {
    EXPECT_TRUE(HasError(status, absl::StatusCode::kUnavailable, expected_text));
  }
}

TEST_F(ClientTest, RetriesOnAnotherReplicaWithoutBackoff) {
  const UnresponsivePort closed_port;
  // With a `connect_timeout` of 0, a call that needed a backoff would fail.
  const Client two_replica_client(
      {.address = closed_port.address() + ", " + server->address(), .connect_timeout = {}});
  const std::vector<int64_t> ids(100'000, int64_t{1} << 60);  // Too many for gRPC's own retries.
  const auto call = [&] {
    return two_replica_client.Process(EncodedPlan({}), MakeSingleRowBatch(ids)).value();
  };
  call();
  const Reply reply = call();
  EXPECT_EQ(reply.retries, 1);
  EXPECT_EQ(Widen(reply.result.batch.values), ids);
}

TEST(Client, ConstructionDoesNotRaiseMallocsMmapThreshold) {
  const auto is_mapped = [](size_t bytes) {
    const size_t mapped_before = mallinfo2().hblks;
    void* volatile block = std::malloc(bytes);
    const bool mapped = mallinfo2().hblks > mapped_before;
    std::free(block);
    return mapped;
  };
  // Freeing a block raises the threshold to its size, so the second block is larger.
  if (!is_mapped(size_t{28} << 20)) GTEST_SKIP() << "malloc is not in glibc's initial state";
  const Client client({.address = "127.0.0.1:1"});
  EXPECT_TRUE(is_mapped(size_t{30} << 20));
}

TEST(Client, EmptyAddressFailsEveryCall) {
  const Client client({.address = " , "});
  for (const absl::Status& status : {client.CheckHealth(), client.Describe().status()}) {
    EXPECT_TRUE(HasError(status, absl::StatusCode::kInvalidArgument, "no address"));
  }
}

TEST(Client, CallTimeoutOverridesClientTimeout) {
  const UnresponsivePort port;
  port.Listen();
  const Client client({.address = port.address(), .timeout = std::chrono::hours(1)});
  const CallOptions options{.timeout = std::chrono::milliseconds(20)};
  EXPECT_TRUE(HasError(client.Process(EncodedPlan({}), MakeSingleRowBatch({1}), options).status(),
                       absl::StatusCode::kDeadlineExceeded, port.address()));
}

TEST(RequestEncoder, SharesArraysThatHaveAnOwnerAndCopiesTheRest) {
  BufferPool pool;
  const Array<float> owned(std::vector<float>(5000, 1));
  const auto is_shared = [&](const Array<float>& weights) {
    const Batch batch{.weights = weights};
    const Rope rope = EncodeRequest({.batches = {&batch, 1}}, pool).value();
    return std::ranges::count(rope, AsBytes(owned).data(), &Array<char>::data) == 1;
  };
  EXPECT_TRUE(is_shared(owned));
  EXPECT_FALSE(is_shared({owned.span(), nullptr}));
}

class ReplyDecoderTest : public testing::Test {
 protected:
  std::string Encode(const Result& sent) {
    return Flatten(EncodeReply(sent, {}, TensorFormat(), pool).value());
  }
  absl::StatusOr<Reply> Decode(const std::string& bytes) {
    return DecodeReply(ToRope(bytes), pool);
  }

  BufferPool pool;
  const Result result =
      CompileAndRun(Engine(),
                    {{.tables = {{"a", 10}}, .stages = {Partition{.shards = 2, .positions = true}}},
                     {MakeSingleRowBatch({7, 1, 4})}},
                    {.offsets = true})
          .value();
};

TEST_F(ReplyDecoderTest, RejectsInconsistentSizes) {
  const auto is_rejected = [&](const std::string& expected_text, auto modify) {
    Result modified = result;
    modify(modified);
    return HasError(Decode(Encode(modified)).status(), absl::StatusCode::kInvalidArgument,
                    expected_text);
  };
  ASSERT_EQ(Decode(Encode(result)).status(), absl::OkStatus());
  EXPECT_TRUE(is_rejected("no shards", [](Result& r) { r.shards.clear(); }));
  EXPECT_TRUE(is_rejected("lengths", [](Result& r) { ++r.shards[0].rows; }));
  EXPECT_TRUE(is_rejected("values", [](Result& r) { ++r.shards[1].ids; }));
  EXPECT_TRUE(is_rejected("-1 ids", [](Result& r) { r.shards = {{1, -1}, {1, 4}}; }));
  EXPECT_TRUE(is_rejected("key", [](Result& r) { r.shards[0].keys = Array<int32_t>{1}; }));
  EXPECT_TRUE(is_rejected("weights", [](Result& r) { r.batch.weights = Array<float>{1}; }));
  EXPECT_TRUE(is_rejected("positions", [](Result& r) { r.positions = Array<int64_t>{0}; }));
  EXPECT_TRUE(is_rejected("offsets", [](Result& r) { r.offsets = Array<int32_t>{0}; }));
  EXPECT_TRUE(is_rejected("strides", [](Result& r) { r.batch.strides = Array<int32_t>{1, 1}; }));
}

TEST_F(ReplyDecoderTest, CorruptReplyIsRejectedOrHasConsistentShardSizes) {
  const std::string valid_bytes = Encode(result);
  RandomGenerator rng(0);
  int rejected_count = 0;
  for (int iteration = 0; iteration < 5000; ++iteration) {
    std::string bytes = valid_bytes;
    bytes[rng.UniformBelow(std::ssize(bytes))] = static_cast<char>(rng.NextBits());
    if (rng.BernoulliOneIn(4)) bytes.resize(rng.UniformBelow(std::ssize(bytes)));
    const absl::StatusOr<Reply> reply = Decode(bytes);
    rejected_count += !reply.ok();
    if (!reply.ok()) continue;
    int64_t id_count = 0;
    for (const Shard& shard : reply->result.shards) id_count += shard.ids;
    ASSERT_EQ(id_count, Size(reply->result.batch.values)) << "iteration " << iteration;
  }
  EXPECT_GT(rejected_count, 1000);
}

}  // namespace
}  // namespace sparseprep::test
