// Compares the engine with the reference on random requests.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "tests/core/test_rounds.h"
#include "tests/support/arrays.h"
#include "tests/support/compare.h"
#include "tests/support/random_requests.h"
#include "tests/support/reference.h"

namespace sparseprep::test {
namespace {

struct TestConfig {
  std::string name;
  GeneratorOptions options;
  int request_count = 0;
};

void PrintTo(const TestConfig& config, std::ostream* out) { *out << config.name; }

std::vector<TestConfig> MakeTestConfigs() {
  const std::vector<TestConfig> sizes = {
      {"Tiny", {{.max_batches = 3, .max_keys = 4, .max_samples = 9, .max_ids = 30}}, 800},
      {"Medium", {{.max_batches = 4, .max_keys = 5, .max_samples = 300, .max_ids = 2500}}, 300},
      {"Large", {{.max_batches = 2, .max_keys = 3, .max_samples = 20'000, .max_ids = 70'000}}, 70},
      {"LongRows", {{.max_batches = 2, .max_keys = 2, .max_samples = 40, .max_ids = 30'000}}, 100},
      {"ManyBatches", {{.max_batches = 200, .max_keys = 4, .max_samples = 3, .max_ids = 12}}, 80},
      {"ManyKeys", {{.max_batches = 3, .max_keys = 150, .max_samples = 20, .max_ids = 60}}, 50}};
  std::vector<TestConfig> configs;
  for (const auto& [name, options, request_count] : sizes) {
    configs.push_back(
        {name + "RowStages", {.scale = options.scale, .partition = false}, request_count / 2});
    configs.push_back({name + "Fused", {.scale = options.scale}, request_count});
    configs.push_back({name + "AnyStages",
                       {.scale = options.scale, .partition = false, .any_stages = true},
                       request_count});
    configs.push_back(
        {name + "AnyStagesFused", {.scale = options.scale, .any_stages = true}, request_count});
    if (name == "ManyBatches") continue;  // Multiple batches require merge.
    configs.push_back(
        {name + "Partition", {.scale = options.scale, .row_stages = false}, request_count});
  }
  return configs;
}

using PropertyTest = testing::TestWithParam<TestConfig>;

TEST_P(PropertyTest, RequestsMatchTheReference) {
  const int request_count = GetParam().request_count * GetRoundCount();
  int rejected_count = 0;
  for (int seed = 0; seed < request_count; ++seed) {
    RandomGenerator rng(seed);
    const Request request = GenerateRandomRequest(rng, GetParam().options);
    const ExpectedResult expected = RunReference(request);
    if (const auto* error = std::get_if<ExpectedError>(&expected)) {
      ASSERT_TRUE(GetParam().options.any_stages && !error->locations.empty())
          << "seed " << seed << " violates the rule: " << error->reason;
      ++rejected_count;
    }
    ASSERT_EQ(FindDifferenceOnAnyEngine(request, expected), "") << "seed " << seed << "\n"
                                                                << DescribeRequest(request);
  }
  EXPECT_LT(rejected_count, request_count / 3)
      << "too many requests are rejected for the results to be tested";
}

TEST_P(PropertyTest, CorruptedRequestsMatchTheReference) {
  const int request_count = GetParam().request_count * GetRoundCount();
  int rejected_count = 0;
  for (int seed = -1; seed >= -request_count; --seed) {
    RandomGenerator rng(seed);
    const Request original = GenerateRandomRequest(rng, GetParam().options);
    Request request = original;
    CorruptRequest(rng, request);
    ExpectedResult expected = RunReference(request);
    // If the original was already invalid, the engine may report either error.
    if (auto* error = std::get_if<ExpectedError>(&expected);
        error != nullptr && !error->locations.empty() &&
        std::holds_alternative<ExpectedError>(RunReference(original))) {
      error->locations.clear();
    }
    rejected_count += std::holds_alternative<ExpectedError>(expected);
    ASSERT_EQ(FindDifferenceOnAnyEngine(request, expected), "") << "seed " << seed << "\n"
                                                                << DescribeRequest(request);
  }
  EXPECT_GT(rejected_count, request_count / 5)
      << "too few corrupted requests are invalid for the errors to be tested";
}

TEST(RoundTripTest, ExpandAfterDedupRestoresTheInput) {
  constexpr Scale kScale{.max_batches = 1, .max_keys = 4, .max_samples = 200, .max_ids = 1500};
  const Engine engine;
  int shrunk_count = 0;
  for (int seed = 0; seed < 300 * GetRoundCount(); ++seed) {
    RandomGenerator rng(seed);
    const Batch batch =
        GenerateRandomRequest(rng, {.scale = kScale, .partition = false, .any_stages = true})
            .batches[0];
    if (batch.strides || batch.inverse_indices) continue;
    Dedup dedup;
    if (batch.keys.size() > 1 && rng.BernoulliOneIn(2)) {
      dedup.groups = {{batch.keys[1], batch.keys[0]}};
    }
    const absl::StatusOr<Result> deduplicated =
        CompileAndRun(engine, {{.stages = {dedup}}, {batch}});
    ASSERT_EQ(deduplicated.status(), absl::OkStatus()) << "seed " << seed;
    shrunk_count += Size(deduplicated->batch.values) < Size(batch.values);

    ExpectedResult input = RunReference({.batches = {batch}});
    ASSERT_EQ(FindDifferenceOnAnyEngine({{.stages = {Expand{}}}, {deduplicated->batch}}, input), "")
        << "in two requests, seed " << seed;
    std::get<ReferenceOutput>(input).health.dedup_ratio = deduplicated->health.dedup_ratio;
    ASSERT_EQ(FindDifferenceOnAnyEngine({{.stages = {dedup, Expand{}}}, {batch}}, input), "")
        << "in one request, seed " << seed;
  }
  EXPECT_GT(shrunk_count, 50);
}

// Returns a fixed batch with a few ids per key. About one id in `out_of_range_one_in` is outside a
// table of 100 rows.
Batch GenerateTinyBatch(RandomGenerator& rng, const Keys& keys, bool narrow, bool weighted,
                        int64_t out_of_range_one_in) {
  std::vector<int32_t> lengths(keys.size() * rng.UniformBetween(0, 3));
  std::vector<int64_t> ids;
  for (int32_t& length : lengths) {
    length = rng.UniformBetween(0, 12);
    for (int32_t i = 0; i < length; ++i) {
      ids.push_back(rng.BernoulliOneIn(out_of_range_one_in) ? 100 : rng.UniformBelow(100));
    }
  }
  Batch batch{.keys = keys, .lengths = Array(std::move(lengths)), .values = StoreIds(ids, narrow)};
  if (weighted) batch.weights = Array(std::vector<float>(ids.begin(), ids.end()));
  return batch;
}

// Returns `keys`, and random permutations of them.
std::vector<Keys> GenerateKeyOrders(RandomGenerator& rng, const Keys& keys) {
  std::vector<Keys> orders = {keys};
  std::vector<std::string> names(keys.begin(), keys.end());
  for (int64_t remaining = rng.Choose({0, 2, 100}); remaining > 0; --remaining) {
    rng.Shuffle(names);
    orders.emplace_back(names);
  }
  return orders;
}

// Many tiny batches of the same format use a separate code path, which random requests rarely
// reach.
TEST(TinyBatchesTest, ResultsAndErrorLocationsMatchTheReference) {
  const Keys keys = {"a", "b", "c"};
  int rejected_count = 0;
  for (int seed = 0; seed < 100; ++seed) {
    RandomGenerator rng(seed);
    Request request{{.tables = {{"a", 100}, {"b", 100}, {"c", 100}}, .stages = {Merge{}}}};
    if (rng.BernoulliOneIn(3)) request.plan.stages.emplace_back(Dedup{});
    if (!rng.BernoulliOneIn(3)) {
      request.plan.stages.emplace_back(Partition{.shards = rng.UniformBetween(1, 9)});
    }
    const bool narrow = rng.BernoulliOneIn(2);
    const bool weighted = rng.BernoulliOneIn(2);
    const std::vector<Keys> orders = GenerateKeyOrders(rng, keys);
    // The unsigned key has either the same name or the same index in every batch.
    const int64_t unsigned_mode = rng.UniformBelow(4);
    for (int64_t remaining = rng.UniformBetween(16, 90); remaining > 0; --remaining) {
      const Keys& order = orders[rng.UniformBelow(std::ssize(orders))];
      Batch& batch = request.batches.emplace_back(
          GenerateTinyBatch(rng, order, narrow, weighted, /*out_of_range_one_in=*/3000));
      const auto index = static_cast<int32_t>(std::ranges::find(order, "b") - order.begin());
      if (unsigned_mode < 2) batch.unsigned_keys = {unsigned_mode == 0 ? index : 1};
    }
    const ExpectedResult expected = RunReference(request);
    rejected_count += std::holds_alternative<ExpectedError>(expected);
    ASSERT_EQ(FindDifferenceOnAnyEngine(request, expected), "") << "seed " << seed;
  }
  EXPECT_GT(rejected_count, 10);
  EXPECT_LT(rejected_count, 50);
}

TEST(TinyBatchesTest, ErrorsNameTheBatchWhoseKeysDiffer) {
  RandomGenerator rng(0);
  const auto get_error = [&](const Keys& keys, const std::vector<int32_t>& unsigned_keys) {
    Request request{{.stages = {Merge{}}}};
    request.batches.resize(40, GenerateTinyBatch(rng, {"a", "b", "c"}, false, false, 3000));
    for (Batch& batch : request.batches) batch.unsigned_keys = {0, 1};
    request.batches[30].keys = keys;
    request.batches[30].unsigned_keys = unsigned_keys;
    return std::string(CompileAndRun(Engine(), request).status().message());
  };
  EXPECT_EQ(get_error({"c", "b", "a"}, {1, 2}), "");
  EXPECT_EQ(get_error({"c", "b", "d"}, {1, 2}),
            R"(batch 30: has key "d", which the first batch lacks)");
  EXPECT_EQ(get_error({"c", "b", "b"}, {1, 2}),
            R"(batch 30: key "b" appears twice; keys must be distinct)");
  EXPECT_EQ(get_error({"c", "b", "a"}, {2, 1}),
            "batch 30: unsigned_keys has 1; expected ascending indices below 3");
  EXPECT_EQ(get_error({"c", "b", "a"}, {1, 3}),
            "batch 30: unsigned_keys has 3; expected ascending indices below 3");
}

// Ids wider than 32 bits are divided as doubles, whose rounding error matters most near a multiple
// of the divisor.
TEST(WideIdsTest, IdsNearShardBoundariesMatchTheReference) {
  for (int seed = 0; seed < 200 * GetRoundCount(); ++seed) {
    RandomGenerator rng(seed);
    const int64_t table_rows = (int64_t{1} << rng.UniformBetween(33, 54)) - rng.UniformBelow(1000);
    const int64_t shard_count = rng.UniformBetween(2, 300);
    const bool modulo = rng.BernoulliOneIn(2);
    const int64_t divisor = modulo ? shard_count : (table_rows + shard_count - 1) / shard_count;
    std::vector<int64_t> ids(100);
    for (int64_t& id : ids) {
      const int64_t multiple =
          (table_rows - rng.UniformBelow(table_rows >> rng.UniformBelow(30))) / divisor * divisor;
      id = std::clamp<int64_t>(multiple + rng.UniformBetween(-1, 1), 0, table_rows - 1);
    }
    const Partition partition{.shards = shard_count,
                              .by = modulo ? Partition::By::kModulo : Partition::By::kBlock};
    const Request request{{.tables = {{"a", table_rows}}, .stages = {partition}},
                          {{.keys = {"a"}, .lengths = {100}, .values = Array(std::move(ids))}}};
    ASSERT_EQ(FindDifferenceOnAnyEngine(request, RunReference(request)), "") << "seed " << seed;
  }
}

// Returns a partition into `shard_count` shards, with a random rule and random outputs.
Partition GeneratePartition(RandomGenerator& rng, int64_t shard_count, int64_t table_rows) {
  Partition partition{.shards = shard_count,
                      .by = rng.BernoulliOneIn(3) ? Partition::By::kModulo : Partition::By::kBlock,
                      .keep_ids = rng.BernoulliOneIn(6),
                      .positions = rng.BernoulliOneIn(6),
                      .permutation = rng.BernoulliOneIn(6)};
  if (rng.BernoulliOneIn(2)) partition.out_of_range = Partition::OutOfRange::kSpread;
  if (partition.by == Partition::By::kBlock && rng.BernoulliOneIn(2)) {
    std::vector<int64_t> boundaries = {0, table_rows};
    for (int64_t i = 1; i < shard_count; ++i) boundaries.push_back(rng.UniformBelow(table_rows));
    std::ranges::sort(boundaries);
    partition.boundaries = {{"a", boundaries}};
  }
  return partition;
}

// The scatter kernel depends on the shard count, the tile's size, the outputs, and whether the
// shard-local ids fit in 32 bits.
TEST(WideIdsTest, EveryScatterKernelMatchesTheReference) {
  int seed = 0;
  for (const int64_t shard_count : {2, 3, 4, 6, 8, 9, 24, 64, 257}) {
    for (const int table_bit_count : {12, 31, 32, 33, 35, 45, 62}) {
      for (int round = 0; round < 8 * GetRoundCount(); ++round) {
        RandomGenerator rng(++seed);
        const int64_t table_rows = (int64_t{1} << table_bit_count) + rng.UniformBetween(-1, 1);
        const Partition partition = GeneratePartition(rng, shard_count, table_rows);
        const bool narrow = rng.BernoulliOneIn(4);
        const int64_t id_limit = narrow ? std::min<int64_t>(table_rows, INT32_MAX) : table_rows;
        const bool skewed = rng.BernoulliOneIn(2);
        std::vector<int64_t> ids(rng.UniformBetween(1, rng.BernoulliOneIn(4) ? 150 : 2500));
        for (int64_t& id : ids) {
          id = rng.BernoulliOneIn(50) ? id_limit - 1 : rng.UniformBelow(id_limit);
          if (skewed) id >>= rng.UniformBelow(table_bit_count);
        }
        if (partition.out_of_range == Partition::OutOfRange::kSpread && rng.BernoulliOneIn(2)) {
          ids[rng.UniformBelow(ids.size())] =
              (narrow ? INT32_MIN : INT64_MIN) + rng.UniformBelow(shard_count);
        }
        const auto id_count = static_cast<int32_t>(ids.size());
        Batch batch{.keys = {"a"},
                    .lengths = {id_count / 3, id_count - id_count / 3},
                    .values = StoreIds(ids, narrow)};
        if (round % 2 == 0) {
          std::vector<float> weights(id_count);
          std::iota(weights.begin(), weights.end(), 0.0F);
          batch.weights = Array(std::move(weights));
        }
        const Request request{{.tables = {{"a", table_rows}}, .stages = {partition}}, {batch}};
        const ExpectedResult expected = RunReference(request);
        ASSERT_TRUE(std::holds_alternative<ReferenceOutput>(expected)) << "seed " << seed;
        ASSERT_EQ(FindDifferenceOnAnyEngine(request, expected), "") << "seed " << seed << "\n"
                                                                    << DescribeRequest(request);
      }
    }
  }
}

// Long rows of a large result are written with non-temporal stores, in whole cache lines.
TEST(LargeResultTest, LongRowsOfAnyAlignmentMatchTheReference) {
  for (const bool narrow : {false, true}) {
    RandomGenerator rng(narrow);
    std::vector<int32_t> lengths = {0, 3, 641, 1500, 7001, 20'002};
    std::vector<int64_t> ids(std::reduce(lengths.begin(), lengths.end()));
    std::ranges::iota(ids, -5);
    std::vector<int32_t> inverse(500);
    for (int32_t& row : inverse) row = rng.UniformBelow(lengths.size());
    const Request request{{.stages = {Expand{}}},
                          {{.keys = {"a"},
                            .lengths = Array(std::move(lengths)),
                            .values = StoreIds(ids, narrow),
                            .weights = Array(std::vector<float>(ids.begin(), ids.end())),
                            .strides = Array<int32_t>{6},
                            .inverse_indices = Array(std::move(inverse))}}};
    const ExpectedResult expected = RunReference(request);
    for (const bool narrow_ids : {false, true}) {
      const RunOptions options{.narrow_ids = narrow_ids};
      const absl::StatusOr<Result> result = CompileAndRun(Engine({.threads = 2}), request, options);
      ASSERT_GT(Size(result.value().batch.values) * 4, 8 << 20);
      EXPECT_EQ(FindDifference(result, expected, options), "");
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, PropertyTest, testing::ValuesIn(MakeTestConfigs()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sparseprep::test
