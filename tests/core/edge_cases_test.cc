// Valid edge cases that commonly break code of this kind. See invalid_request_test.cc for invalid
// inputs.

#include <gtest/gtest.h>

#include <cstdint>
#include <variant>
#include <vector>

#include "tests/core/requests.h"
#include "tests/support/compare.h"

namespace sparseprep::test {
namespace {

using Int32s = std::vector<int32_t>;
using Int64s = std::vector<int64_t>;

// Checks that every engine matches the reference, and returns the reference's output.
ReferenceOutput RunOnAllEngines(const Request& request) {
  const ExpectedResult expected = RunReference(request);
  EXPECT_EQ(FindDifferenceOnAnyEngine(request, expected), "") << DescribeRequest(request);
  return std::get<ReferenceOutput>(expected);
}

TEST(EdgeCaseTest, IdsWiderThan32BitsKeepTheirHighBits) {
  constexpr int64_t kBlockRows = int64_t{1} << 33;
  const Batch batch{
      .keys = {"ad"},
      .lengths = {4},
      .values = Array<int64_t>{kBlockRows + 7, 7, (2 * kBlockRows) - 1, kBlockRows - 1}};
  const Tensors partitioned =
      RunOnAllEngines(
          {{.tables = {{"ad", 2 * kBlockRows}}, .stages = {Partition{.shards = 2}}}, {batch}})
          .tensors;
  EXPECT_EQ(partitioned.lengths, Int64s({2, 2}));
  EXPECT_EQ(partitioned.values, Int64s({7, kBlockRows - 1, 7, kBlockRows - 1}));
}

TEST(EdgeCaseTest, BoundsAcceptsMaxIdButNotTableSizeOrMinusOne) {
  const Batch batch{.keys = {"ad"}, .lengths = {4}, .values = Array<int64_t>{99, 100, -1, 1}};
  using enum Bounds::OnError;
  EXPECT_EQ(RunOnAllEngines(MakeRequest({Bounds{kDrop}}, {batch})).tensors.values, Int64s({99, 1}));
  EXPECT_EQ(RunOnAllEngines(MakeRequest({Bounds{kZero}}, {batch})).tensors.values,
            Int64s({99, 0, 0, 1}));
}

TEST(EdgeCaseTest, SkewedRowIsPartitionedAtAnyShardCount) {
  constexpr int32_t kLongRowLength = 70'000;  // This length does not fit in 16 bits.
  Batch batch = MakeUniformBatch(1, kLongRowLength + 3);
  batch.lengths = {1, kLongRowLength, 0, 2};
  for (const int64_t shard_count : {1, 2, 4096}) {
    const Partition partition{.shards = shard_count, .positions = true, .permutation = true};
    const Tensors partitioned = RunOnAllEngines(MakeRequest({partition}, {batch})).tensors;
    int64_t long_row_id_count = 0;
    for (int64_t shard = 0; shard < shard_count; ++shard) {
      long_row_id_count += partitioned.lengths[(4 * shard) + 1];
    }
    EXPECT_EQ(long_row_id_count, kLongRowLength);
  }
}

TEST(EdgeCaseTest, AnOutputWithNoIdsStillHasEveryRowOfEveryShard) {
  const Partition partition{.shards = 3, .positions = true, .permutation = true};
  const Batch out_of_range{.keys = {"ad"}, .lengths = {1, 1}, .values = Array<int64_t>{-1, 100}};
  const Batch unused{.keys = {"ad"},
                     .lengths = {0, 1},
                     .values = Array<int64_t>{5},
                     .inverse_indices = Array<int32_t>{0, 0}};
  for (const Request& request :
       {MakeRequest({partition}, {MakeUniformBatch(2, 0)}),
        MakeRequest({Merge{.pad_to = 2}, partition}, {MakeUniformBatch(0, 0)}),
        MakeRequest({Truncate{.limit = 0}, partition}, {MakeUniformBatch(2, 5)}),
        MakeRequest({Bounds{Bounds::OnError::kDrop}, partition}, {out_of_range}),
        MakeRequest({Expand{}, partition}, {unused})}) {
    const Tensors partitioned = RunOnAllEngines(request).tensors;
    EXPECT_EQ(partitioned.lengths, Int64s(6, 0));
    EXPECT_EQ(partitioned.values, Int64s());
  }
}

TEST(EdgeCaseTest, BatchSizeIsPreservedWhenEveryKeyHasFewerRows) {
  const Batch batch{.keys = {"user", "ad"},
                    .lengths = {1, 1, 1},
                    .values = Array<int64_t>{7, 8, 9},
                    .strides = Array<int32_t>{1, 2},
                    .inverse_indices = Array<int32_t>{0, 0, 0, 0, 1, 0}};
  const Partition partition{.shards = 2, .by = Partition::By::kModulo};
  for (const Stage& stage : std::vector<Stage>{Merge{}, Dedup{}, partition}) {
    const ReferenceOutput output = RunOnAllEngines({{.stages = {stage}}, {batch}});
    EXPECT_EQ(output.batch_size, 3);
    EXPECT_EQ(output.strides, Int32s({1, 2}));
  }
  EXPECT_EQ(RunOnAllEngines({{.stages = {Expand{}}}, {batch}}).tensors.values,
            Int64s({7, 7, 7, 8, 9, 8}));
}

// Each rank sends different data, and all ranks must receive batches of the same format.
TEST(EdgeCaseTest, DedupReturnsVariableBatchEvenWithoutDuplicates) {
  const ReferenceOutput distinct =
      RunOnAllEngines(MakeRequest({Dedup{}}, {MakeUniformBatch(3, 1)}));
  EXPECT_EQ(distinct.strides, Int32s({3}));
  EXPECT_EQ(distinct.inverse_indices, Int32s({0, 1, 2}));
  const ReferenceOutput empty = RunOnAllEngines(MakeRequest({Dedup{}}, {MakeUniformBatch(0, 0)}));
  EXPECT_EQ(empty.strides, Int32s({0}));
  EXPECT_EQ(empty.inverse_indices, Int32s());
}

TEST(EdgeCaseTest, FixedAndVariableBatchesMergeIntoAVariableOneInEitherOrder) {
  const Batch fixed = MakeUniformBatch(2, 1);
  const Batch variable = MakeBroadcastBatch(1, 2);
  EXPECT_EQ(RunOnAllEngines(MakeRequest({Merge{}}, {fixed, variable})).inverse_indices,
            Int32s({0, 1, 2, 2}));
  EXPECT_EQ(RunOnAllEngines(MakeRequest({Merge{}}, {variable, fixed})).inverse_indices,
            Int32s({0, 0, 1, 2}));
}

// Mean pooling divides by the whole row's length or weight sum, which no single shard has.
TEST(EdgeCaseTest, ShardLengthsAndWeightsSumToThoseOfTheInputRow) {
  const Batch batch{.keys = {"ad"},
                    .lengths = {3, 1},
                    .values = Array<int64_t>{60, 10, 70, 20},
                    .weights = Array<float>{1, 2, 4, 8}};
  const absl::StatusOr<Result> partitioned =
      CompileAndRun(Engine(), MakeRequest({Partition{.shards = 2}}, {batch}));
  ASSERT_EQ(partitioned.status(), absl::OkStatus());
  const Batch& shards = partitioned->batch;
  EXPECT_EQ(Int32s(shards.lengths.begin(), shards.lengths.end()), Int32s({1, 1, 2, 0}));
  EXPECT_EQ(std::vector(shards.weights->begin(), shards.weights->end()),
            std::vector<float>({2, 8, 1, 4}));
}

}  // namespace
}  // namespace sparseprep::test
