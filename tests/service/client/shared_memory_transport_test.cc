// The C++ client's use of shared memory, against a server in this process.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "service/client/segment_pool.h"
#include "service/server/rpc/server.h"
#include "sparseprep/client.h"
#include "tests/support/arrays.h"
#include "tests/support/compare.h"
#include "tests/support/random_requests.h"
#include "tests/support/reference.h"

namespace sparseprep::test {
namespace {

// Enough for a result to stay in its segment.
constexpr int kZeroCopyIdCount = 150'000;
// Enough to use shared memory, but the result is copied out.
constexpr int kCopiedIdCount = 10'000;

Batch MakeRepeatedIdBatch(int64_t id, int count) {
  return {.keys = {"a"}, .lengths = {count}, .values = Array(std::vector<int64_t>(count, id))};
}

const Array<int64_t>& GetIds(const Reply& reply) {
  return std::get<Array<int64_t>>(reply.result.batch.values);
}

bool HasRepeatedId(const Reply& reply, int64_t id, int count) {
  const std::vector<int64_t> expected(count, id);
  return std::ranges::equal(GetIds(reply), expected);
}

// The inode of the file that contains the reply's ids, or 0 if they are in private memory.
uintptr_t GetMappedInode(const Reply& reply) {
  std::ifstream maps("/proc/self/maps");
  const auto address_of_ids = reinterpret_cast<uintptr_t>(GetIds(reply).data());
  for (std::string line; std::getline(maps, line);) {
    uintptr_t start = 0, end = 0, inode = 0;
    std::string skipped;
    char dash = 0;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> skipped >> skipped >> skipped >>
        std::dec >> inode;
    if (start <= address_of_ids && address_of_ids < end) return inode;
  }
  return 0;
}

class SharedMemoryTransportTest : public testing::Test {
 protected:
  // An empty plan returns its input unchanged.
  Reply Echo(int64_t id, int count) const {
    return client.Process(empty_plan, MakeRepeatedIdBatch(id, count)).value();
  }

  void RestartServer(ServerOptions options = {}) {
    server.reset();
    options.listen = address;
    server = Server::Start(options).value();
  }

  const std::string socket_path =
      testing::TempDir() + "shared-memory-transport-" + std::to_string(getpid());
  const std::string address = "unix:" + socket_path;
  std::unique_ptr<Server> server =
      Server::Start({.listen = address, .threads = 2, .max_output_bytes = 1 << 28}).value();
  const Client client{{.address = address}};
  const EncodedPlan empty_plan{Plan{}};
};

TEST_F(SharedMemoryTransportTest, RandomRequestsMatchTheReference) {
  constexpr Scale kScale{.max_batches = 2, .max_keys = 3, .max_samples = 9000, .max_ids = 50'000};
  int shared_count = 0;
  for (int seed = 0; seed < 60; ++seed) {
    RandomGenerator rng(seed);
    const Request request = GenerateRandomRequest(
        rng, {.scale = kScale, .partition = rng.BernoulliOneIn(2), .any_stages = true});
    const ExpectedResult expected = RunReference(request);
    for (const bool enabled : {false, true}) {
      const absl::StatusOr<Reply> reply = client.Process(
          EncodedPlan(request.plan), request.batches, {.narrow_ids = enabled, .offsets = enabled});
      ASSERT_EQ(reply.ok(), std::holds_alternative<ReferenceOutput>(expected)) << "seed " << seed;
      if (!reply.ok()) continue;
      ASSERT_EQ(
          FindDifference(reply->result, expected, {.narrow_ids = enabled, .offsets = enabled}), "")
          << "seed " << seed;
      shared_count += reply->shared_reply_bytes > 0;
    }
  }
  EXPECT_GT(shared_count, 10);
}

TEST_F(SharedMemoryTransportTest, OnlyLargeCallsUseSharedMemory) {
  const Reply large = Echo(7, kZeroCopyIdCount);
  EXPECT_LT(large.request_bytes + large.reply_bytes, 1000);
  EXPECT_EQ(large.shared_request_bytes, kZeroCopyIdCount * sizeof(int32_t));
  EXPECT_EQ(large.shared_reply_bytes, kZeroCopyIdCount * sizeof(int64_t));
  EXPECT_EQ(Echo(7, 1000).shared_request_bytes, 0);
}

TEST_F(SharedMemoryTransportTest, PreservesOneWideIdAmongNarrowIds) {
  std::vector<int64_t> ids(kZeroCopyIdCount, 1);
  ids[kZeroCopyIdCount - 2] = int64_t{1} << 40;
  const Batch batch{.keys = {"a"}, .lengths = {kZeroCopyIdCount}, .values = Array(ids)};
  const Reply reply = client.Process(empty_plan, batch).value();
  EXPECT_TRUE(std::ranges::equal(GetIds(reply), ids));
  EXPECT_LT(reply.request_bytes, 1000);
}

TEST_F(SharedMemoryTransportTest, ResultFarLargerThanItsRequestIsSharedFromTheSecondCall) {
  Batch batch = MakeRepeatedIdBatch(7, 1000);
  batch.strides = Array<int32_t>{1};
  batch.batch_size = 500;
  const EncodedPlan plan(Plan{.stages = {Expand{}}});
  for (const bool shared : {false, true}) {
    const Reply reply = client.Process(plan, batch).value();
    EXPECT_TRUE(HasRepeatedId(reply, 7, 500'000));
    EXPECT_EQ(reply.reply_bytes < 1000, shared);
  }
}

TEST_F(SharedMemoryTransportTest, ResultsAreSharedWhenTheFanOutVaries) {
  Batch batch = MakeRepeatedIdBatch(7, 1000);
  batch.strides = Array<int32_t>{1};
  batch.batch_size = 500;
  const EncodedPlan plan(Plan{.stages = {Expand{}}});
  ASSERT_EQ(client.Process(plan, batch).status(), absl::OkStatus());
  for (const int sample_count : {1, 500, 3, 40, 900, 2, 700}) {
    batch.batch_size = sample_count;
    const Reply reply = client.Process(plan, batch).value();
    EXPECT_TRUE(HasRepeatedId(reply, 7, 1000 * sample_count));
    EXPECT_LT(reply.reply_bytes, 1000) << sample_count;
  }
}

TEST_F(SharedMemoryTransportTest, ManySmallBatchesSendTheirKeysOnceAndShareTheirTensors) {
  const Batch batch{.keys = {std::string(1000, 'a')},
                    .lengths = Array(std::vector<int32_t>(100, 1)),
                    .values = Array(std::vector<int64_t>(100, 7))};
  const std::vector<Batch> batches(200, batch);
  const Reply reply = client.Process(EncodedPlan(Plan{.stages = {Merge{}}}), batches).value();
  EXPECT_TRUE(HasRepeatedId(reply, 7, 20'000));
  EXPECT_LT(reply.request_bytes, 200 * 70);
}

TEST_F(SharedMemoryTransportTest, BatchWithLengthsButNoKeysIsRejected) {
  std::vector<Batch> batches(2, MakeRepeatedIdBatch(7, 1));
  batches[1].keys = {};
  EXPECT_EQ(client.Process(EncodedPlan(Plan{.stages = {Merge{}}}), batches).status().message(),
            "batch 1: has 1 lengths, but no keys");
}

TEST_F(SharedMemoryTransportTest, LiveResultsAreNeverOverwritten) {
  for (const int count : {kZeroCopyIdCount, kCopiedIdCount}) {
    std::vector<Reply> replies(80);  // More than the server lets one connection register.
    for (int call = 0; call < std::ssize(replies); ++call) replies[call] = Echo(call, count);
    for (int call = 0; call < std::ssize(replies); ++call) {
      EXPECT_TRUE(HasRepeatedId(replies[call], call, count)) << call;
      EXPECT_GT(replies[call].shared_reply_bytes, 0) << call;
    }
  }
}

TEST_F(SharedMemoryTransportTest, SegmentIsReusedAfterItsResultIsDestroyed) {
  std::set<uintptr_t> segments;
  for (int call = 0; call < 20; ++call) {
    segments.insert(GetMappedInode(Echo(call, kZeroCopyIdCount)));
  }
  EXPECT_FALSE(segments.contains(0));
  EXPECT_LE(segments.size(), 2);
}

TEST_F(SharedMemoryTransportTest, ResultsAreCopiedWhileTheProcessHolds256MiBInSharedMemory) {
  constexpr int kIdCount = 4 << 20;  // 32 MiB.
  const Batch batch = MakeRepeatedIdBatch(7, kIdCount);
  std::vector<Reply> replies(8);
  for (Reply& reply : replies) {
    reply = client.Process(empty_plan, batch).value();
    EXPECT_NE(GetMappedInode(reply), 0);
  }
  // Evicting the segments from the pool does not free the results.
  for (int call = 0; call < 80; ++call) Echo(1, 1);
  const Reply copied = Echo(8, kZeroCopyIdCount);
  EXPECT_EQ(GetMappedInode(copied), 0);
  EXPECT_TRUE(HasRepeatedId(copied, 8, kZeroCopyIdCount));
  replies.pop_back();
  EXPECT_NE(GetMappedInode(Echo(9, kZeroCopyIdCount)), 0);
}

TEST_F(SharedMemoryTransportTest, ResultsOfDestroyedClientsCountTowardsThe256MiBLimit) {
  const Batch batch = MakeRepeatedIdBatch(7, 4 << 20);  // 32 MiB.
  std::vector<Reply> replies(8);
  for (Reply& reply : replies) {
    reply = Client({.address = address}).Process(empty_plan, batch).value();
  }
  EXPECT_EQ(GetMappedInode(Echo(8, kZeroCopyIdCount)), 0);
  replies.pop_back();
  EXPECT_NE(GetMappedInode(Echo(9, kZeroCopyIdCount)), 0);
}

TEST_F(SharedMemoryTransportTest, ResultUnderAThirdOfItsSegmentsResidentBytesIsCopied) {
  // The two calls have the same request size, but the second result has a quarter of the ids.
  constexpr int kIdCount = 4 * kZeroCopyIdCount;
  const EncodedPlan plan(
      Plan{.tables = {{"a", 10}}, .stages = {Bounds{.on_error = Bounds::OnError::kDrop}}});
  std::vector<int64_t> ids(kIdCount, 7);
  const auto process = [&] {
    const Batch batch{.keys = {"a"}, .lengths = {kIdCount}, .values = Array(ids)};
    return client.Process(plan, batch).value();
  };
  EXPECT_NE(GetMappedInode(process()), 0);
  std::fill(ids.begin() + kZeroCopyIdCount, ids.end(), 99);
  const Reply reply = process();
  EXPECT_GT(reply.shared_reply_bytes, 1 << 20);
  EXPECT_EQ(GetMappedInode(reply), 0);
  EXPECT_TRUE(HasRepeatedId(reply, 7, kZeroCopyIdCount));
}

TEST_F(SharedMemoryTransportTest, ThresholdIs64KiBForTheRequestPlusItsExpectedResult) {
  Echo(7, 1000);  // The client now expects a result as large as its request.
  EXPECT_EQ(Echo(7, 4000).shared_request_bytes, 0);
  EXPECT_GT(Echo(7, 4200).shared_request_bytes, 0);
}

TEST_F(SharedMemoryTransportTest,
       SegmentsBeyondTheServersAddressSpaceAreRejectedUntilOthersAreFreed) {
  RestartServer({.max_mapped_bytes = 24 << 20});
  std::optional<Client> first(ClientOptions{.address = address});
  EXPECT_GT(first->Process(empty_plan, MakeRepeatedIdBatch(7, kZeroCopyIdCount))
                .value()
                .shared_reply_bytes,
            0);
  const Reply unshared = Echo(7, kZeroCopyIdCount);
  EXPECT_EQ(unshared.shared_reply_bytes, 0);
  EXPECT_TRUE(HasRepeatedId(unshared, 7, kZeroCopyIdCount));
  first.reset();
  EXPECT_TRUE(Deadline(std::chrono::minutes(1)).Wait([&](Seconds) {
    return Echo(7, kZeroCopyIdCount).shared_reply_bytes > 0;
  }));
}

TEST_F(SharedMemoryTransportTest, ResultOutlivesItsClientAndServer) {
  const Reply reply = Client({.address = address})
                          .Process(empty_plan, MakeRepeatedIdBatch(7, kZeroCopyIdCount))
                          .value();
  server.reset();
  EXPECT_TRUE(HasRepeatedId(reply, 7, kZeroCopyIdCount));
}

TEST_F(SharedMemoryTransportTest, ForkedChildKeepsAResultThatItsParentDestroys) {
  std::optional<Reply> reply = Echo(7, kZeroCopyIdCount);
  std::array<int, 2> pipe_fds{};
  ASSERT_EQ(pipe(pipe_fds.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    close(pipe_fds[1]);
    char byte = 0;
    _exit(read(pipe_fds[0], &byte, 1) == 0 &&
                  std::ranges::count(GetIds(*reply), 7) == kZeroCopyIdCount
              ? 0
              : 1);
  }
  reply.reset();
  for (int call = 0; call < 4; ++call) Echo(8, kZeroCopyIdCount);
  for (const int end : pipe_fds) close(end);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(SharedMemoryTransportTest, ConcurrentCallersReceiveTheirOwnReplies) {
  std::vector<std::jthread> callers(30);  // Too many for all to have segments at once.
  for (int64_t caller = 0; caller < std::ssize(callers); ++caller) {
    callers[caller] = std::jthread([&, caller] {
      for (int64_t call = 0; call < 6; ++call) {
        const int count = call % 2 == 0 ? kZeroCopyIdCount : kCopiedIdCount;
        EXPECT_TRUE(HasRepeatedId(Echo(caller << 8 | call, count), caller << 8 | call, count));
      }
    });
  }
}

TEST_F(SharedMemoryTransportTest, SharesMemoryWithARestartedServer) {
  const Reply before = Echo(1, kZeroCopyIdCount);
  RestartServer();
  const Reply after = Echo(2, kZeroCopyIdCount);
  EXPECT_GT(after.shared_reply_bytes, 0);
  EXPECT_TRUE(HasRepeatedId(before, 1, kZeroCopyIdCount));
  EXPECT_TRUE(HasRepeatedId(after, 2, kZeroCopyIdCount));
}

TEST_F(SharedMemoryTransportTest, UsesTheSocketIfDisabledOrIfRegistrationFails) {
  const Client unshared({.address = address, .shared_memory = false});
  const Reply disabled_reply =
      unshared.Process(empty_plan, MakeRepeatedIdBatch(7, kZeroCopyIdCount)).value();
  std::filesystem::remove(socket_path + ".shm");
  for (const Reply& reply : {disabled_reply, Echo(7, kZeroCopyIdCount)}) {
    EXPECT_EQ(reply.shared_reply_bytes, 0);
    EXPECT_TRUE(HasRepeatedId(reply, 7, kZeroCopyIdCount));
  }
}

TEST_F(SharedMemoryTransportTest, UsesTheSocketIfOnlyNarrowEncodingsAreUnderTheLimit) {
  RestartServer({.max_request_bytes = 2 * kZeroCopyIdCount});
  const Reply reply = Echo(7, kZeroCopyIdCount);
  EXPECT_EQ(reply.shared_request_bytes, 0);
  EXPECT_TRUE(HasRepeatedId(reply, 7, kZeroCopyIdCount));
}

TEST_F(SharedMemoryTransportTest, NonReusableSegmentIsNotLeasedAgain) {
  SegmentPool pool(socket_path);
  const auto acquire_token = [&](bool reusable) {
    SegmentPool::Lease lease(pool, 1000, Deadline(std::chrono::minutes(1)));
    lease.set_reusable(reusable);
    return lease.token();
  };
  const std::string first = acquire_token(true);
  EXPECT_EQ(acquire_token(false), first);
  EXPECT_NE(acquire_token(true), first);
}

TEST_F(SharedMemoryTransportTest, IdleSegmentIsEvicted) {
  SegmentPool pool(socket_path);
  const auto acquire_token_after = [&](int other_call_count) {
    for (int call = 0; call < other_call_count; ++call) pool.RecordCallAndEvictIdleSegment();
    return SegmentPool::Lease(pool, 1000, Deadline(std::chrono::minutes(1))).token();
  };
  const std::string first = acquire_token_after(0);
  EXPECT_EQ(acquire_token_after(64), first);
  EXPECT_NE(acquire_token_after(65), first);
}

}  // namespace
}  // namespace sparseprep::test
