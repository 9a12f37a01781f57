#include "service/server/processor/processor.h"

#include <atomic>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "service/codec/plan_encoder.h"
#include "service/codec/request_encoder.h"
#include "tests/service/messages.h"
#include "tests/support/random_requests.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

Rope MakeSerializedRequest(const std::string& key = "a") {
  return SerializeRequest(ParseRequest(R"(
    typed_reply: true
    plan {stages {expand {}} stages {partition {shards: 2 by: BY_MODULO}}}
    batches {lengths {int32s: 2} values {int64s: [7, 4]} strides {int32s: 1} batch_size: 2
             keys: ')" + key + "'}"));
}

TEST(Processor, ReturnsAResponseAndRecordsStats) {
  RequestStats stats;
  stats.stages[kQueueStage] = Seconds(3);
  v1::ProcessResponse response;
  ASSERT_TRUE(response.ParseFromString(
      Flatten(Processor().Process(MakeSerializedRequest(), stats).value())));

  EXPECT_EQ(ToVector(response.batch().values().int64s()), std::vector<int64_t>({2, 2, 3, 3}));
  std::string stages;
  for (const v1::Timing& timing : response.timings()) stages += timing.stage() + " ";
  EXPECT_EQ(stages, "queue decode validate expand partition ");
  EXPECT_EQ(response.timings(0).seconds(), 3);
  EXPECT_TRUE(stats.stages[kEncodeStage]);
  EXPECT_EQ(stats.ids_in, 2);
  EXPECT_EQ(stats.ids_out, 4);
}

TEST(Processor, ReturnsRequestedOffsetsAndRecordsHealth) {
  const Rope request = SerializeRequest(ParseRequest(R"(
    typed_reply: true offsets: true
    plan {stages {truncate {limit: 2}}
          stages {partition {shards: 2 by: BY_MODULO placement {key: "b" value {values: 1}}}}}
    batches {keys: ["a", "b"] lengths {int32s: [3, 2]} values {int64s: [1, 2, 3, 4, 6]}})"));
  RequestStats stats;
  v1::ProcessResponse response;
  ASSERT_TRUE(response.ParseFromString(Flatten(Processor().Process(request, stats).value())));

  EXPECT_EQ(ToVector(response.shards(0).keys().int32s()), std::vector({0}));
  EXPECT_EQ(ToVector(response.offsets().int32s()), std::vector({0, 1, 0, 1, 3}));
  EXPECT_EQ(ToVector(response.ids_per_key().int32s()), std::vector({1, 1, 2}));
  EXPECT_EQ(stats.health.ids_truncated, 1);
  EXPECT_EQ(stats.health.shard_imbalance, 1.5);
}

TEST(Processor, CompilesAPlanOnceForEachKeyList) {
  Processor processor;
  std::vector<bool> cached;
  for (const char* key : {"a", "a", "b", "a", "b"}) {
    RequestStats stats;
    v1::ProcessResponse response;
    ASSERT_TRUE(response.ParseFromString(
        Flatten(processor.Process(MakeSerializedRequest(key), stats).value())));
    EXPECT_EQ(response.batch().keys(0), key);
    cached.push_back(stats.plan_was_cached.value());
  }
  EXPECT_EQ(cached, std::vector({false, true, false, true, true}));
}

// Calls `hook` with each block before returning it.
template <class Hook>
class HookedAllocator final : public Allocator {
 public:
  explicit HookedAllocator(Hook hook) : hook_(hook) {}

  std::shared_ptr<void> Allocate(size_t bytes) override {
    std::shared_ptr<void> block = pool_.Allocate(bytes);
    hook_(block.get(), bytes);
    return block;
  }

 private:
  BufferPool pool_;
  Hook hook_;
};

// Returns a request for the ids of a column that has `column_fields`.
Rope MakeTableRequest(const std::string& column_fields, const std::string& later_stages = "") {
  return SerializeRequest(ParseRequest("plan {stages {extract {}} " + later_stages +
                                       "} tables {names: 'a' columns {" + column_fields + "}}"));
}

TEST(Processor, CountsTheIdsOfATableAsTheyLeaveExtract) {
  for (const char* stages : {"", "stages {truncate {limit: 1}} stages {dedup {}}",
                             "stages {drop {ids: 1}} stages {unique {}}"}) {
    RequestStats stats;
    const Rope request =
        MakeTableRequest("doubles: [1, 2, nan, 1, 2, 3] lengths: [3, 2, 1]", stages);
    ASSERT_EQ(Processor().Process(request, stats).status(), absl::OkStatus());
    EXPECT_EQ(stats.ids_in, 5) << stages;
  }
}

// Admission counts a message until the last slice of its rope is released.
TEST(Processor, ReleasesTheMessageBeforeRunningBatchesButNotTables) {
  for (const bool has_tables : {false, true}) {
    Rope request = has_tables ? MakeTableRequest("int64s: 1") : MakeSerializedRequest();
    const std::weak_ptr<const void> last_slice = request.emplace_back(std::vector<char>()).owner();
    RequestStats stats;
    std::optional<bool> was_retained;
    HookedAllocator allocator([&](void*, size_t) {
      if (stats.stages[kDecodeStage] && !was_retained) was_retained = !last_slice.expired();
    });
    ASSERT_TRUE(Processor().Process(std::move(request), stats, {.allocator = &allocator}).ok());
    EXPECT_EQ(was_retained, has_tables);
  }
}

TEST(Processor, CountsTheDecodedChunksOfATableInItsAllocator) {
  constexpr size_t kChunkCount = 10'000;
  std::string chunks;
  for (size_t index = 0; index < kChunkCount; ++index) chunks += "chunks {format: 'n'} ";
  RequestStats stats;
  size_t decoded_bytes = 0;
  HookedAllocator allocator([&](void*, size_t bytes) {
    if (!stats.stages[kDecodeStage]) decoded_bytes += bytes;
  });
  ASSERT_TRUE(Processor().Process(MakeTableRequest(chunks), stats, {.allocator = &allocator}).ok());
  EXPECT_GE(decoded_bytes, kChunkCount * sizeof(ColumnChunk));
}

TEST(Processor, CancellingAtAnyAllocationBeforeEncodingEndsTheRequest) {
  Processor processor;
  int cancelled_runs = 0;
  for (;; ++cancelled_runs) {
    std::atomic<bool> cancelled = false;
    int allocation_count = 0;
    HookedAllocator allocator([&](void*, size_t) {
      if (allocation_count++ == cancelled_runs) cancelled = true;
    });
    RequestStats stats;
    const absl::Status status = processor
                                    .Process(MakeSerializedRequest(), stats,
                                             {.allocator = &allocator, .cancelled = &cancelled})
                                    .status();
    EXPECT_EQ(stats.stages[kEncodeStage].has_value(), status.ok());
    if (status.ok()) break;
    ASSERT_EQ(status.code(), absl::StatusCode::kCancelled);
    if (cancelled_runs == 0) {
      EXPECT_FALSE(stats.stages[kFirstEngineStage + static_cast<size_t>(Phase::kExpand)]);
    }
  }
  EXPECT_GE(cancelled_runs, 5);
}

TEST(Processor, ResponseDoesNotDependOnUninitializedMemory) {
  Processor processor;
  BufferPool pool;
  const auto process_with_fill = [&](const Rope& request, int fill_byte) -> std::string {
    HookedAllocator allocator(
        [&](void* block, size_t bytes) { std::memset(block, fill_byte, bytes); });
    RequestStats stats;
    const absl::StatusOr<Rope> rope = processor.Process(request, stats, {.allocator = &allocator});
    // Abseil prints payloads in an order that depends on their address.
    if (!rope.ok()) return rope.status().ToString(absl::StatusToStringMode::kWithNoExtraData);
    v1::ProcessResponse response;
    EXPECT_TRUE(response.ParseFromString(Flatten(*rope)));
    response.clear_timings();
    return response.SerializeAsString();
  };
  for (int seed = 0; seed < 300; ++seed) {
    RandomGenerator rng(seed);
    const auto random = GenerateRandomRequest(
        rng, {.scale = {.max_batches = 3, .max_keys = 3, .max_samples = 600, .max_ids = 3000},
              .partition = rng.BernoulliOneIn(2),
              .any_stages = rng.BernoulliOneIn(2)});
    const Rope request =
        EncodeRequest({.plan = EncodePlan(random.plan), .batches = random.batches, .offsets = true},
                      pool)
            .value();
    ASSERT_TRUE(process_with_fill(request, 0x00) == process_with_fill(request, 0xFF)) << seed;
  }
}

TEST(Processor, RunningOutOfMemoryAnywhereFailsOnlyThatRequest) {
  const auto allocator = std::make_shared<StrictAllocator>();
  Processor processor({.engine = {.allocator = allocator}});
  int64_t failures = 0;
  for (RequestStats stats;; ++failures) {
    allocator->FailAfter(failures);
    const absl::Status status = processor.Process(MakeSerializedRequest(), stats).status();
    EXPECT_EQ(allocator->counts().live_blocks, 0);
    if (status.ok()) break;
    ASSERT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  }
  EXPECT_GE(failures, 3);
  EXPECT_EQ(allocator->counts().overruns, 0);
}

}  // namespace
}  // namespace sparseprep::test
