// The fast paths for requests with many keys of few ids each.

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tests/support/compare.h"
#include "tests/support/random_generator.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

struct TinyKeysShape {
  int64_t key_count = 12;
  int64_t sample_count = 9;
  int64_t max_length = 12;
  // Key k has a table of `table_sizes[k % table_sizes.size()] + k` rows.
  std::vector<int64_t> table_sizes = {1000, 7};
};

Request GenerateTinyKeys(const TinyKeysShape& shape, std::vector<Stage> stages) {
  RandomGenerator rng(shape.key_count);
  Plan plan{.stages = std::move(stages)};
  std::vector<std::string> names;
  std::vector<int32_t> lengths;
  std::vector<int64_t> ids;
  std::vector<float> weights;
  for (int64_t key = 0; key < shape.key_count; ++key) {
    const int64_t table_size = shape.table_sizes[key % shape.table_sizes.size()] + key;
    plan.tables[names.emplace_back("k" + std::to_string(key))] = table_size;
    for (int64_t row = 0; row < shape.sample_count; ++row) {
      lengths.push_back(key == 2 ? 0 : rng.UniformBelow(shape.max_length + 1));
      for (int32_t i = 0; i < lengths.back(); ++i) {
        ids.push_back(rng.BernoulliOneIn(8) ? table_size - 1 : rng.UniformBelow(table_size));
        weights.push_back(ids.size());
      }
    }
  }
  const Batch batch{.keys = Keys(names),
                    .lengths = Array(lengths),
                    .values = Array(ids),
                    .weights = Array(weights)};
  return {plan, {batch}};
}

// Checks `request` on every engine, and returns whether it is valid.
bool CheckTinyKeys(const Request& request) {
  const ExpectedResult expected = RunReference(request);
  EXPECT_EQ(FindDifferenceOnAnyEngine(request, expected), "") << DescribeRequest(request);
  return std::holds_alternative<ReferenceOutput>(expected);
}

Request ReplaceId(Request request, size_t index, int64_t id) {
  std::vector ids(std::from_range, std::get<Array<int64_t>>(request.batches[0].values));
  ids[index] = id;
  request.batches[0].values = Array(std::move(ids));
  return request;
}

TEST(TinyKeysTest, PartitionMatchesReferenceForTablesOfAnySize) {
  const std::vector<int64_t> table_sizes = {5,
                                            INT32_MAX - 2000,
                                            INT32_MAX - 6,
                                            int64_t{1} << 32,
                                            (int64_t{1} << 50) - 6,
                                            (int64_t{1} << 52) - 2000,
                                            INT64_MAX / 2};
  for (const Partition::By by : {Partition::By::kBlock, Partition::By::kModulo}) {
    for (const int64_t shard_count : {3, 8, 300}) {
      const Partition partition{
          .shards = shard_count, .by = by, .positions = true, .permutation = true};
      for (const int64_t table_size : table_sizes) {
        const TinyKeysShape shape{.key_count = 6, .table_sizes = {table_size, table_size, 90}};
        EXPECT_TRUE(CheckTinyKeys(GenerateTinyKeys(shape, {partition})));
      }
    }
  }
}

TEST(TinyKeysTest, PartitionMatchesReferenceForKeysWithDifferentOptions) {
  const Partition partition{.shards = 3,
                            .boundaries = {{"k0", {0, 1, 900, 1000}}},
                            .total_blocks = {{"k1", 6}},
                            .placement = {{"k4", {2, 0, 1}}},
                            .keep_ids_keys = {"k8"},
                            .data_parallel = {"k9"}};
  EXPECT_TRUE(CheckTinyKeys(GenerateTinyKeys({}, {partition})));
}

TEST(TinyKeysTest, PartitionMatchesReferenceAfterOtherStages) {
  for (const Partition::By by : {Partition::By::kBlock, Partition::By::kModulo}) {
    const Partition partition{.shards = 5, .by = by};
    EXPECT_TRUE(CheckTinyKeys(GenerateTinyKeys({}, {Hash{}, partition})));
    EXPECT_TRUE(CheckTinyKeys(GenerateTinyKeys({}, {Truncate{.limit = 4}, partition})));
    Request merge = GenerateTinyKeys({}, {Merge{}, partition});
    merge.batches.push_back(merge.batches[0]);
    EXPECT_TRUE(CheckTinyKeys(merge));
  }
}

TEST(TinyKeysTest, OutOfRangeIdIsHandledAsInALargeKey) {
  using enum Bounds::OnError;
  for (const Partition::By by : {Partition::By::kBlock, Partition::By::kModulo}) {
    const Partition partition{.shards = 4, .by = by};
    const Partition spread{.shards = 4, .by = by, .out_of_range = Partition::OutOfRange::kSpread};
    for (const int64_t id : {int64_t{-1}, int64_t{1000}, int64_t{1} << 32}) {
      EXPECT_FALSE(CheckTinyKeys(ReplaceId(GenerateTinyKeys({}, {partition}), 5, id)));
      EXPECT_TRUE(CheckTinyKeys(ReplaceId(GenerateTinyKeys({}, {spread}), 5, id)));
      for (const Bounds& bounds : {Bounds{kDrop}, Bounds{kZero}}) {
        EXPECT_TRUE(CheckTinyKeys(ReplaceId(GenerateTinyKeys({}, {bounds, partition}), 5, id)));
      }
    }
  }
}

TEST(TinyKeysTest, PartitionOfSeveralRunsMatchesReference) {
  const TinyKeysShape shape{.key_count = 60, .sample_count = 40, .max_length = 46};
  EXPECT_TRUE(CheckTinyKeys(GenerateTinyKeys(shape, {Partition{.shards = 8}})));
}

TEST(TinyKeysTest, OneShardAllocatesNothing) {
  const auto allocator = std::make_shared<StrictAllocator>();
  const Request request = GenerateTinyKeys({}, {Partition{.shards = 1}});
  const absl::StatusOr<Result> result = CompileAndRun(Engine({.allocator = allocator}), request);
  EXPECT_EQ(FindDifference(result, RunReference(request)), "");
  EXPECT_EQ(allocator->counts().bytes_requested, 0);
}

TEST(TinyKeysTest, OneShardRejectsAnOutOfRangeIdAtAnyIndex) {
  const Request request = GenerateTinyKeys({.key_count = 4}, {Partition{.shards = 1}});
  for (size_t index = 0; index < Size(request.batches[0].values); ++index) {
    const Request invalid = ReplaceId(request, index, index % 2 == 0 ? -1 : 1002);
    EXPECT_TRUE(IsIdOutOfRangeError(CompileAndRun(Engine(), invalid).status())) << index;
  }
}

TEST(TinyKeysTest, OneShardRejectsInvalidLengthsWhoseSumWrapsToTheIdCount) {
  for (const size_t row_count : {4, 32}) {
    for (const std::vector<int32_t>& first_lengths :
         {std::vector{-1, 3}, std::vector{INT32_MAX, INT32_MAX, 4}}) {
      std::vector<int32_t> lengths = first_lengths;
      lengths.resize(row_count);
      const Batch batch{.keys = {"ad"}, .lengths = Array(lengths), .values = Array<int64_t>{1, 2}};
      const absl::Status status = CompileAndRun(Engine(), {{}, {batch}}).status();
      EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
    }
  }
}

TEST(TinyKeysTest, UnchangedInt64IdsStayIn32BitsOnlyWithNarrowIds) {
  const Batch batch{.keys = {"a"}, .lengths = {2}, .values = Array<int32_t>{1, 2}};
  const Request request{.plan = {.tables = {{"a", 3}}, .stages = {Partition{.shards = 1}}},
                        .batches = {batch}};
  for (const bool narrow_ids : {false, true}) {
    const absl::StatusOr<Result> result =
        CompileAndRun(Engine(), request, {.narrow_ids = narrow_ids});
    ASSERT_EQ(result.status(), absl::OkStatus());
    EXPECT_EQ(std::holds_alternative<Array<int32_t>>(result->batch.values), narrow_ids);
  }
}

}  // namespace
}  // namespace sparseprep::test
