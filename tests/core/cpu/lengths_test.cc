// The lengths of a partitioned result: their storage width, and the error if they are too large.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tests/core/requests.h"
#include "tests/support/compare.h"
#include "tests/support/random_generator.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

// Checks `request` on every engine, and returns whether its result has one-byte lengths.
bool ProducesNarrowLengths(const Request& request) {
  const ExpectedResult expected = RunReference(request);
  EXPECT_EQ(FindDifferenceOnAnyEngine(request, expected), "") << DescribeRequest(request);

  StrictAllocator result_allocator;
  const Result result =
      CompileAndRun(Engine(), request,
                    {.result_allocator = &result_allocator, .narrow_lengths = true})
          .value();
  EXPECT_EQ(result_allocator.counts().bytes_requested, result_allocator.counts().live_bytes)
      << "the result does not use all the memory that was allocated for it";
  return result.narrow_lengths.has_value();
}

// Returns a batch with a short row, and a row with `id_count` ids on each of the first
// `used_shard_count` shards of a modulo partition.
Batch MakeLongRowBatch(int32_t id_count, int32_t used_shard_count) {
  std::vector<int64_t> ids(1 + id_count * used_shard_count);
  for (size_t index = 0; index < ids.size(); ++index) ids[index] = index % used_shard_count;
  return {
      .keys = {"ad"}, .lengths = {1, id_count * used_shard_count}, .values = Array(std::move(ids))};
}

Partition MakeModuloPartition(int64_t shard_count) {
  return {.shards = shard_count, .by = Partition::By::kModulo};
}

TEST(NarrowLengthsTest, LongRowIsNarrowUpTo255IdsOnEachShard) {
  for (const int32_t shard_count : {2, 8, 20, 64, 300}) {
    for (const int32_t used_shard_count : {1, 2, std::min(shard_count, 17)}) {
      for (const int32_t id_count : {255, 256}) {
        const Request request = MakeRequest({MakeModuloPartition(shard_count)},
                                            {MakeLongRowBatch(id_count, used_shard_count)});
        EXPECT_EQ(ProducesNarrowLengths(request), id_count == 255)
            << id_count << " ids on " << used_shard_count << " of " << shard_count << " shards";
      }
    }
  }
}

TEST(NarrowLengthsTest, LongRowAmongShortRowsIsNarrow) {
  Batch batch = MakeUniformBatch(100, 10);
  std::vector<int32_t> lengths(100, 2);
  lengths[40] = 802;
  batch.lengths = Array(std::move(lengths));
  EXPECT_TRUE(ProducesNarrowLengths(MakeRequest({Partition{.shards = 4}}, {batch})));
  EXPECT_FALSE(ProducesNarrowLengths(MakeRequest({Partition{.shards = 3}}, {batch})));
}

TEST(NarrowLengthsTest, KeyOnOneShardIsNarrowUpTo255Ids) {
  for (const int32_t id_count : {255, 256}) {
    Batch batch = MakeUniformBatch(1, id_count + 6);
    batch.keys = {"user", "ad"};
    batch.lengths = {id_count, 1, 2, 3};
    const Partition partition{.shards = 4, .placement = {{"user", {2}}}};
    const Plan plan{.tables = {{"user", 100}, {"ad", 100}}, .stages = {partition}};
    EXPECT_EQ(ProducesNarrowLengths({plan, {batch}}), id_count == 255);
  }
}

TEST(NarrowLengthsTest, DroppedIdsDoNotCount) {
  Request request = MakeRequest({Bounds{Bounds::OnError::kDrop}, Partition{.shards = 2}},
                                {MakeUniformBatch(2, 2000)});
  request.plan.tables["ad"] = 10;
  EXPECT_TRUE(ProducesNarrowLengths(request));
  request.plan.stages[1] = Partition{.shards = 2, .placement = {{"ad", {1}}}};
  EXPECT_TRUE(ProducesNarrowLengths(request));
  request.plan.tables["ad"] = 20;
  EXPECT_FALSE(ProducesNarrowLengths(request));
}

TEST(NarrowLengthsTest, ReplicatedRowIsNarrowUpTo255IdsOnEachShard) {
  for (const int32_t id_count : {1000, 1100}) {
    const Request request =
        MakeRequest({Expand{}, Partition{.shards = 4}}, {MakeBroadcastBatch(id_count, 30)});
    EXPECT_EQ(ProducesNarrowLengths(request), id_count == 1000);
  }
}

TEST(NarrowLengthsTest, LongRowThatNoSampleUsesDoesNotCount) {
  Batch batch = MakeLongRowBatch(300, 1);
  batch.strides = Array<int32_t>{2};
  batch.inverse_indices = Array(std::vector<int32_t>(300, 0));
  EXPECT_TRUE(ProducesNarrowLengths(MakeRequest({Expand{}, Partition{.shards = 2}}, {batch})));
}

TEST(NarrowLengthsTest, RejectedIdInLongRowIsReported) {
  Request request = MakeRequest({Partition{.shards = 4}}, {MakeUniformBatch(1, 300)});
  request.plan.tables["ad"] = 99;
  const ExpectedResult expected = RunReference(request);
  ASSERT_TRUE(std::holds_alternative<ExpectedError>(expected));
  EXPECT_EQ(FindDifferenceOnAnyEngine(request, expected), "");
}

// The row counts lie on both sides of the sizes of a vector and of a block.
TEST(NarrowLengthsTest, EveryCountingMethodHandlesPartialVectors) {
  RandomGenerator rng(1);
  for (const int64_t shard_count : {3, 11, 17, 70, 256, 257}) {
    for (const int row_count :
         {31, 33, shard_count == 17 ? 4129 : (shard_count < 100 ? 545 : 65)}) {
      for (const auto& [min_length, max_length] : {std::pair{1, 1}, {0, 1}, {0, 40}}) {
        std::vector<int32_t> lengths(row_count);
        std::vector<int64_t> ids;
        for (int32_t& length : lengths) {
          length = min_length + rng.UniformBelow(max_length - min_length + 1);
          for (int32_t i = 0; i < length; ++i) ids.push_back(rng.UniformBelow(1000));
        }
        const Batch batch{.keys = {"ad"}, .lengths = Array(lengths), .values = Array(ids)};
        EXPECT_TRUE(
            ProducesNarrowLengths({{.stages = {MakeModuloPartition(shard_count)}}, {batch}}));
      }
    }
  }
}

std::string GetSizeErrorMessage(const Request& request, int64_t max_output_bytes) {
  const absl::Status status =
      CompileAndRun(Engine({.max_output_bytes = max_output_bytes}), request).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
  return std::string(status.message());
}

TEST(LengthsSizeTest, ByteLimitErrorNamesPlacementIfLengthsAreTheCause) {
  Request request = MakeRequest({Partition{.shards = 64}}, {MakeUniformBatch(100, 1)});
  EXPECT_EQ(GetSizeErrorMessage(request, 10'000),
            "the result would take 26400 bytes; the limit is 10000. The lengths are the cause: "
            "each of the 64 shards has one for every row of its keys. Use partition's placement "
            "to put keys on fewer shards");

  request.plan.stages = {Partition{.shards = 64, .placement = {{"ad", {0, 1}}}}};
  EXPECT_EQ(CompileAndRun(Engine({.max_output_bytes = 10'000}), request).status(),
            absl::OkStatus());
}

TEST(LengthsSizeTest, ByteLimitErrorOmitsPlacementIfIdsAreTheCause) {
  const Request request = MakeRequest({Partition{.shards = 2}}, {MakeUniformBatch(100, 50)});
  EXPECT_EQ(GetSizeErrorMessage(request, 10'000),
            "the result would take 40800 bytes; the limit is 10000");
}

TEST(LengthsSizeTest, ElementLimitErrorNamesPlacement) {
  const Request request =
      MakeRequest({Expand{}, Partition{.shards = 4096}}, {MakeBroadcastBatch(0, 1 << 20)});
  const std::string message = GetSizeErrorMessage(request, INT64_MAX);
  EXPECT_TRUE(message.contains("more than 2147483647 lengths")) << message;
  EXPECT_TRUE(message.contains("placement")) << message;
}

}  // namespace
}  // namespace sparseprep::test
