// Tests that invalid plans and batches are rejected, and what the error messages contain.

#include <gtest/gtest.h>

#include <string>

#include "sparseprep/engine.h"
#include "sparseprep/error_location.h"
#include "tests/core/invalid_request_fixture.h"
#include "tests/support/compare.h"
#include "tests/support/constants.h"

namespace sparseprep::test {
namespace {

using PlanTest = InvalidRequestTest;
using BatchTest = InvalidRequestTest;

TEST_F(PlanTest, MergeMustBeFirst) {
  std::swap(plan.stages[0], plan.stages[1]);
  EXPECT_TRUE(IsRejectedWith({"stage 1 (merge): "}));
  plan.stages = {Merge{}, Merge{}};
  EXPECT_TRUE(IsRejectedWith({"stage 1 (merge): "}));
}

TEST_F(PlanTest, PartitionMustBeLast) {
  plan.stages.emplace_back(Expand{});
  EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): "}));
}

TEST_F(PlanTest, SeveralBatchesNeedMerge) {
  plan.stages = {Expand{}};
  EXPECT_TRUE(IsRejectedWith({"merge"}));
}

TEST_F(PlanTest, PaddingCannotShrinkTheBatch) {
  for (const int64_t sample_count : {7, 0, -1}) {
    plan.stages[0] = Merge{.pad_to = sample_count};
    EXPECT_TRUE(IsRejectedWith({"pad_to", std::to_string(sample_count)}));
  }
}

TEST_F(PlanTest, ShardCountIsBetweenOneAndMaxShards) {
  for (const int64_t shard_count : {int64_t{0}, int64_t{-3}, kMaxShards + 1, kInt64Max}) {
    partition().shards = shard_count;
    EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", std::to_string(shard_count)}));
  }
  partition().shards = kMaxShards;
  EXPECT_EQ(FindDifferenceOnAnyEngine(request, RunReference(request)), "");
}

TEST_F(PlanTest, StagesAreLimited) {
  plan.stages.resize(1);
  plan.stages.resize(kMaxStages, Expand{});
  EXPECT_EQ(GetStatus(), absl::OkStatus());
  plan.stages.emplace_back(Expand{});
  EXPECT_TRUE(IsRejectedWith({std::to_string(kMaxStages)}));
}

TEST_F(PlanTest, KeysAreLimited) {
  std::vector<std::string> names(kMaxKeys);
  for (size_t key = 0; key < names.size(); ++key) names[key] = std::to_string(key);
  request = {.batches = {{.keys = Keys(names)}}};
  EXPECT_EQ(GetStatus(), absl::OkStatus());
  names.emplace_back("one more");
  request.batches[0].keys = Keys(names);
  EXPECT_TRUE(IsRejectedWith({std::to_string(kMaxKeys)}));
}

TEST_F(PlanTest, TableRowCountIsPositive) {
  for (const int64_t row_count : {0, -5}) {
    plan.tables["ad"] = row_count;
    EXPECT_TRUE(IsRejectedWith({"\"ad\"", std::to_string(row_count)}));
  }
}

TEST_F(PlanTest, BlockPartitionNeedsTableOrBoundaries) {
  plan.tables.erase("ad");
  EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "\"ad\""}));
  partition().boundaries["ad"] = {0, 4, 10};
  EXPECT_EQ(GetStatus(), absl::OkStatus());
}

TEST_F(PlanTest, BoundariesAscendFromZeroToTableRowCount) {
  const std::vector<std::vector<int64_t>> invalid = {{},          {0, 10},     {0, 2, 4, 10},
                                                     {1, 4, 10},  {-1, 4, 10}, {0, 11, 10},
                                                     {0, -1, 10}, {0, 4, 11},  {0, 4, 9}};
  for (const std::vector<int64_t>& boundaries : invalid) {
    partition().boundaries["ad"] = boundaries;
    EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "\"ad\"", "boundaries"}));
  }
}

TEST_F(PlanTest, TotalBlocksIsAPositiveMultipleOfShards) {
  for (const int64_t block_count : {3, 1, 0, -2}) {
    partition().total_blocks["ad"] = block_count;
    EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "\"ad\"", "total_blocks"}));
  }
}

TEST_F(PlanTest, AKeyHasBoundariesOrTotalBlocksButNotBoth) {
  partition() = {.shards = 2, .boundaries = {{"ad", {0, 4, 10}}}, .total_blocks = {{"ad", 4}}};
  EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "\"ad\""}));
}

TEST_F(PlanTest, ModuloRejectsBlockOptions) {
  partition() = {.shards = 2, .by = Partition::By::kModulo, .boundaries = {{"ad", {0, 4, 10}}}};
  EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "boundaries"}));
  partition() = {.shards = 2, .by = Partition::By::kModulo, .total_blocks = {{"ad", 4}}};
  EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "total_blocks"}));
}

TEST_F(PlanTest, OptionsRejectUnknownKeys) {
  plan.tables["add"] = 10;
  partition() = {.shards = 2, .boundaries = {{"add", {0, 4, 10}}}};
  EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "\"add\""}));
  partition() = {.shards = 2, .total_blocks = {{"add", 4}}};
  EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "\"add\""}));
}

TEST_F(PlanTest, ProgramRejectsBatchWithDifferentKeys) {
  const absl::StatusOr<Program> program = Program::Compile({}, {"user", "page"});
  ASSERT_EQ(program.status(), absl::OkStatus());
  const absl::Status status = Engine().Run(*program, {&second_batch, 1}).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status));
  EXPECT_EQ(GetErrorLocation(status), ErrorLocation{.batch = 0});
}

TEST_F(BatchTest, RequestNeedsAtLeastOneBatch) {
  request.batches.clear();
  EXPECT_TRUE(IsRejectedWith({"batch"}));
}

TEST_F(BatchTest, KeysAreDistinct) {
  second_batch.keys = {"ad", "ad"};
  EXPECT_TRUE(IsRejectedWith({"batch 1"}));
  request.batches[0].keys = second_batch.keys;
  EXPECT_TRUE(IsRejectedWith({"\"ad\""}));
}

TEST_F(BatchTest, BatchesAgreeInKeys) {
  second_batch.keys = {"user", "page"};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "key"}));
  second_batch = {.keys = {"user"}};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "key"}));
  second_batch = {.keys = {"user", "ad", "page"}};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "key"}));
}

TEST_F(BatchTest, BatchesAgreeInIdTypeButMayDifferInStorageWidth) {
  second_batch.values = Array<int32_t>{70, 900, 3, 4, 5, 6, 9};
  EXPECT_EQ(GetStatus(), absl::OkStatus());
  second_batch.id_type = IdType::kInt32;
  EXPECT_TRUE(IsRejectedWith({"batch 1", "int32"}));
}

TEST_F(BatchTest, BatchesAgreeInHavingWeights) {
  second_batch.weights = Array(std::vector<float>(7));
  EXPECT_TRUE(IsRejectedWith({"batch 1", "weight"}));
}

TEST_F(BatchTest, Int32IdsAreNotStoredWide) {
  for (Batch& batch : request.batches) batch.id_type = IdType::kInt32;
  EXPECT_TRUE(IsRejectedWith({"batch 0", "int32"}));
}

TEST_F(BatchTest, EveryIdHasOneWeight) {
  request.batches[0].weights = Array(std::vector<float>(7));
  for (const size_t count : {0, 6, 8}) {
    second_batch.weights = Array(std::vector<float>(count));
    EXPECT_TRUE(IsRejectedWith({"batch 1", "weight", std::to_string(count), "7"}));
  }
}

TEST_F(BatchTest, NegativeLengthIsRejectedEvenIfSumMatches) {
  second_batch.lengths = {2, 1, 1, 4, -1};
  EXPECT_TRUE(IsRejectedWith({"batch 1, key \"ad\", row 2", "length -1"}));
}

TEST_F(BatchTest, SumOfLengthsEqualsIdCount) {
  second_batch.lengths = {2, 1, 1, 0, 5};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "9", "7"}));
  second_batch.lengths = {2, 1, 1, 0, 2};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "6", "7"}));
}

TEST_F(BatchTest, LengthsWhoseSumOverflows32BitsAreRejected) {
  std::vector<int32_t> lengths(256);
  std::fill_n(lengths.begin(), 128, 1 << 30);
  for (const auto& overflowing : {Array<int32_t>{kInt32Max, kInt32Max, 2}, Array(lengths)}) {
    request = {.batches = {{.keys = {"ad"}, .lengths = overflowing}}};
    EXPECT_EQ(
        FindDifferenceOnAnyEngine(request, ExpectedError{"the sum of lengths equals the id count"}),
        "");
  }
}

TEST_F(BatchTest, EveryRowHasALength) {
  second_batch.lengths = {2, 1, 1, 3};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "lengths", "4", "5"}));
  second_batch = {.keys = {"user", "ad"}, .lengths = {0, 0, 0}};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "lengths", "3"}));
  second_batch = {.keys = {"user", "ad"}, .lengths = {0, 0}, .batch_size = 5};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "lengths", "2"}));
}

TEST_F(BatchTest, BatchWithoutKeysHasNoRows) {
  request = {.batches = {{.lengths = {0}}}};
  EXPECT_TRUE(IsRejectedWith({"batch 0", "lengths"}));
}

TEST_F(BatchTest, TheBatchSizeIsNotNegativeAndFitsIn32Bits) {
  for (const int64_t sample_count : {int64_t{-4}, int64_t{1} << 31, int64_t{1} << 62, kInt64Max}) {
    second_batch = {.keys = {"user", "ad"},
                    .lengths = {0, 0},
                    .batch_size = sample_count,
                    .strides = Array<int32_t>{1, 1}};
    EXPECT_TRUE(IsRejectedWith({"batch 1", "batch_size", std::to_string(sample_count)}));
  }
}

TEST_F(BatchTest, NegativeStrideIsRejectedEvenIfSumMatches) {
  second_batch.ranks = 2;
  second_batch.strides = Array<int32_t>{1, 1, 4, -1};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "\"ad\"", "-1"}));
}

TEST_F(BatchTest, EveryKeyAndRankHasAStride) {
  for (const int64_t rank_count : {int64_t{2}, int64_t{0}, int64_t{-1}, kInt64Max}) {
    second_batch.ranks = rank_count;
    EXPECT_TRUE(IsRejectedWith({"batch 1"}));
  }
  second_batch.ranks = 1;
  second_batch.strides = Array<int32_t>{5};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "strides"}));
}

TEST_F(BatchTest, EveryKeyAndSampleHasAnInverseIndex) {
  second_batch.batch_size = 3;
  EXPECT_TRUE(IsRejectedWith({"batch 1", "inverse"}));
  second_batch.batch_size.reset();
  second_batch.inverse_indices = Array<int32_t>{0, 0, 0};
  EXPECT_TRUE(IsRejectedWith({"batch 1", "inverse"}));
}

TEST_F(BatchTest, InverseIndicesAreInRangeOfTheirKey) {
  second_batch.inverse_indices = Array<int32_t>{0, 1, 1, 2, 0, 1, 2, 2};
  EXPECT_TRUE(IsRejectedWith({"batch 1, key \"user\", sample 3", "inverse index 2", "2 rows"}));
  second_batch.inverse_indices = Array<int32_t>{0, 1, 1, 0, -1, 1, 2, 2};
  EXPECT_TRUE(IsRejectedWith({"batch 1, key \"ad\", sample 0", "inverse index -1", "3 rows"}));
}

TEST_F(BatchTest, WithoutInverseIndicesRowStagesNeedOneRowOrOnePerSample) {
  second_batch.inverse_indices.reset();
  EXPECT_TRUE(IsRejectedWith({"batch 1", "\"user\""}));
  request = {.plan = {.stages = {Expand{}}}, .batches = {second_batch}};
  EXPECT_TRUE(IsRejectedWith({"batch 0", "\"user\""}));
  plan.stages.clear();
  EXPECT_EQ(GetStatus(), absl::OkStatus());
}

TEST_F(BatchTest, OutOfRangeIdErrorReportsRequestLocation) {
  for (const auto by : {Partition::By::kBlock, Partition::By::kModulo}) {
    for (const int64_t shard_count : {1, 3}) {
      for (const int64_t id : {int64_t{10}, int64_t{-1}, (int64_t{1} << 32) + 1}) {
        partition() = {.shards = shard_count, .by = by};
        second_batch.values = Array<int64_t>{70, 900, 3, 4, 5, id, 9};
        EXPECT_TRUE(
            IsRejectedWith({"batch 1, key \"ad\", row 2", "id " + std::to_string(id), "[0, 10)"}));
      }
    }
  }
}

TEST_F(BatchTest, RowsThatNoSampleUsesAreCheckedOnlyWithoutExpand) {
  second_batch.values = Array<int64_t>{70, 900, 3, 12, 5, 6, 9};
  second_batch.inverse_indices = Array<int32_t>{0, 1, 1, 0, 1, 1, 2, 2};
  EXPECT_EQ(GetStatus(), absl::OkStatus());
  plan.stages.erase(plan.stages.begin() + 1);
  EXPECT_TRUE(IsRejectedWith({"batch 1, key \"ad\", row 0", "id 12"}));
}

TEST_F(BatchTest, KeysAreEscapedInErrors) {
  request = {.batches = {{.keys = {"a\nb"}, .lengths = {-1}}}};
  EXPECT_TRUE(IsRejectedWith({"key \"a\\nb\""}));
}

TEST_F(BatchTest, LocationHasTheKeyWithoutEscapesOrTruncation) {
  const std::string key = "\"\n" + std::string(200, 'a');
  request = {.batches = {{.keys = {key}, .lengths = {0, -1}}}};
  EXPECT_EQ(GetErrorLocation(GetStatus()), (ErrorLocation{.batch = 0, .key = key, .row = 1}));
}

TEST_F(BatchTest, LocationHasTheOriginalBatchAfterTinyBatchesArePacked) {
  request.batches.assign(
      64, {.keys = {"user", "ad"}, .lengths = {1, 0, 1, 1}, .values = Array<int64_t>{70, 3, 4}});
  const ErrorLocation expected{.batch = 41, .key = "ad", .row = 1};
  request.batches[41].values = Array<int64_t>{70, 3, 10};
  EXPECT_EQ(GetErrorLocation(GetStatus()), expected);
  request.batches[41].lengths = {1, 0, 3, -1};
  EXPECT_EQ(GetErrorLocation(GetStatus()), expected);
}

}  // namespace
}  // namespace sparseprep::test
