// The property tests cover small requests. These inputs are large enough for the hash tables and
// the radix partition.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "core/cpu/id_table.h"
#include "sparseprep/engine.h"
#include "tests/core/requests.h"
#include "tests/support/arrays.h"
#include "tests/support/compare.h"
#include "tests/support/invariants.h"
#include "tests/support/strict_allocator.h"
#include "tests/support/uninstrumented_write.h"

namespace sparseprep::test {
namespace {

using ::testing::IsSubstring;

constexpr int64_t kLargeIdCount = 420'000;
constexpr int64_t kSampleCount = 50;

// Draws from `pool_size` ids, about half of which are negative.
std::vector<int64_t> GenerateIds(int64_t count, uint64_t pool_size, bool wide) {
  std::mt19937_64 rng(pool_size);
  std::vector<int64_t> ids(count);
  for (int64_t& id : ids) {
    id = static_cast<int64_t>(rng() % pool_size * 0x9E3779B97F4A7C15) >> (wide ? 0 : 32);
  }
  return ids;
}

// Splits `ids` into rows of random lengths. Each id's weight is its index.
Batch MakeRaggedBatch(const Keys& keys, const std::vector<int64_t>& ids) {
  std::mt19937_64 rng(1);
  std::vector<int32_t> lengths(keys.size() * kSampleCount, std::ssize(ids));
  std::generate(lengths.begin(), lengths.end() - 1, [&] { return rng() % ids.size(); });
  std::ranges::sort(lengths);
  std::adjacent_difference(lengths.begin(), lengths.end(), lengths.begin());
  std::vector<float> weights(ids.size());
  std::ranges::iota(weights, 0);
  return {.keys = keys,
          .lengths = Array(std::move(lengths)),
          .values = StoreIds(ids, /*prefer_narrow=*/true),
          .weights = Array(std::move(weights))};
}

void ExpectReferenceResultOnAnyThreadCount(const Request& request) {
  const ExpectedResult expected = RunReference(request);
  ASSERT_TRUE(std::holds_alternative<ReferenceOutput>(expected));
  const auto allocator = std::make_shared<StrictAllocator>();
  for (const int threads : {1, 2, 5}) {
    const Engine engine({.threads = threads, .min_task_size = 1000, .allocator = allocator});
    const RunOptions options{.narrow_ids = threads == 2};
    EXPECT_EQ(FindDifference(CompileAndRun(engine, request, options), expected, options), "")
        << threads << " threads";
  }
  EXPECT_EQ(allocator->counts().overruns, 0);
}

// With 1 and 20,000 ids in the pool the tables encode the input, and with a million the buckets do.
class LargeUniqueTest : public ::testing::TestWithParam<uint64_t> {};
INSTANTIATE_TEST_SUITE_P(PoolSize, LargeUniqueTest, ::testing::Values(1, 20'000, 1'000'000));

TEST_P(LargeUniqueTest, SingleKeyMatchesReference) {
  const Batch batch = MakeRaggedBatch({"a"}, GenerateIds(kLargeIdCount, GetParam(), true));
  ExpectReferenceResultOnAnyThreadCount({{.stages = {Unique{}}}, {batch}});
}

TEST_P(LargeUniqueTest, PartitionedGroupAroundOtherKeysMatchesReference) {
  const Batch batch = MakeRaggedBatch({"a", "pooled", "b", "single", "c", "d"},
                                      GenerateIds(kLargeIdCount * 3 / 2, GetParam(), false));
  const Unique unique{.groups = {{"d", "a", "c", "b"}}, .keys = {{"single", "a", "b", "c", "d"}}};
  const Partition partition{.shards = 3, .by = Partition::By::kModulo};
  ExpectReferenceResultOnAnyThreadCount({{.stages = {unique, partition}}, {batch}});
}

TEST(UniqueTest, MergedTruncatedAndHashedKeyMatchesReference) {
  const Batch batch = MakeRaggedBatch({"a"}, GenerateIds(kLargeIdCount / 2, 30'000, true));
  const Partition partition{.shards = 4, .positions = true, .permutation = true};
  ExpectReferenceResultOnAnyThreadCount(
      {{.tables = {{"a", 40'000}},
        .stages = {Merge{}, Truncate{.limit = 9000}, Hash{}, Unique{}, partition}},
       {batch, batch}});
}

TEST(UniqueTest, RangesWithDisjointIdsMatchReference) {
  std::vector<int64_t> ids(kLargeIdCount);
  for (int64_t i = 0; i < kLargeIdCount; ++i) ids[i] = i / 5;
  ExpectReferenceResultOnAnyThreadCount({{.stages = {Unique{}}}, {MakeRaggedBatch({"a"}, ids)}});
}

TEST(UniqueTest, GroupComparesSignedAndUnsignedIdsAsPatterns) {
  Batch batch{.keys = {"signed", "unsigned"},
              .lengths = {2, 3},
              .values = Array<int64_t>{-1, 4, -1, -2, 4}};
  batch.unsigned_keys = {1};
  const Request request{{.stages = {Unique{.groups = {{"signed", "unsigned"}}}}}, {batch}};
  const absl::StatusOr<Result> result = CompileAndRun(Engine(), request);
  ASSERT_TRUE(result.ok()) << result.status();
  EXPECT_EQ(Widen(result->batch.values), (std::vector<int64_t>{-1, 4, -2}));
  EXPECT_EQ(Widen(*result->reverse_indices), (std::vector<int64_t>{0, 1, 0, 2, 1}));
  EXPECT_EQ(result->batch.unsigned_keys, std::vector<int32_t>{1});
}

TEST(UniqueTest, RejectedIdInExpandedKeyIsReportedAtItsInputRow) {
  Batch batch{.keys = {"ad"}, .lengths = {1, 1}, .values = Array<int64_t>{100, 5}};
  batch.strides = Array<int32_t>{2};
  batch.batch_size = 3;
  batch.inverse_indices = Array<int32_t>{1, 1, 0};
  const Request request = MakeRequest({Expand{}, Unique{}, Partition{.shards = 2}}, {batch});
  EXPECT_PRED_FORMAT2(IsSubstring, "batch 0, key \"ad\", row 0: id 100",
                      CompileAndRun(Engine(), request).status().ToString());
}

TEST(UniqueTest, InvalidPlanOrBatchNamesTheCause) {
  const auto get_error = [](std::vector<Stage> stages, int64_t b_row_count = 10) {
    const Plan plan{.tables = {{"a", 10}, {"b", b_row_count}}, .stages = std::move(stages)};
    return Program::Compile(plan, {"a", "b"}).status().ToString();
  };
  const Unique grouped{.groups = {{"a", "b"}}};
  EXPECT_PRED_FORMAT2(IsSubstring, "last, or just before partition", get_error({Unique{}, Hash{}}));
  EXPECT_PRED_FORMAT2(IsSubstring, "key \"b\", which is not in keys",
                      get_error({Unique{.groups = {{"a", "b"}}, .keys = {{"a"}}}}));
  EXPECT_PRED_FORMAT2(IsSubstring, "differ in tables", get_error({grouped}, 11));
  EXPECT_PRED_FORMAT2(IsSubstring, "differ in partition's placement",
                      get_error({grouped, Partition{.shards = 2, .placement = {{"b", {1}}}}}));
  const Request broadcast = MakeRequest({Unique{}}, {MakeBroadcastBatch(2, 3)});
  EXPECT_PRED_FORMAT2(IsSubstring, "key \"ad\": unique needs one row per sample",
                      CompileAndRun(Engine(), broadcast).status().ToString());
}

TEST(UniqueTest, OutputLimitCountsReverseIndicesButNotTheInternalPermutation) {
  const Request request =
      MakeRequest({Unique{}, Partition{.shards = 2}}, {MakeUniformBatch(10, 50)});
  // 100 kept ids, 500 reverse indices, 20 lengths and 10 original lengths.
  constexpr int64_t kBytes = (100 + 500) * 8 + (20 + 10) * 4;
  const absl::StatusOr<Result> result =
      CompileAndRun(Engine({.max_output_bytes = kBytes}), request);
  ASSERT_TRUE(result.ok()) << result.status();
  EXPECT_FALSE(result->permutation.has_value());
  EXPECT_TRUE(absl::IsResourceExhausted(
      CompileAndRun(Engine({.max_output_bytes = kBytes - 1}), request).status()));
}

TEST(UniqueTest, OversizedExpansionIsRejectedBeforeItIsAllocated) {
  const auto allocator = std::make_shared<StrictAllocator>();
  for (const int64_t sample_count : {200'000, 3'000'000}) {
    const Request request =
        MakeRequest({Expand{}, Unique{}}, {MakeBroadcastBatch(1000, sample_count)});
    EXPECT_TRUE(absl::IsResourceExhausted(
        CompileAndRun(Engine({.allocator = allocator}), request).status()));
  }
  EXPECT_LT(allocator->counts().peak_bytes, 100'000);
}

// Cancels the run at its first allocation of at least `min_bytes`.
struct CancellingAllocator final : Allocator {
  std::shared_ptr<void> Allocate(size_t bytes) override {
    if (bytes >= min_bytes) cancelled = true;
    return allocator.Allocate(bytes);
  }

  StrictAllocator allocator;
  size_t min_bytes = 0;
  std::atomic<bool> cancelled = false;
};

TEST(UniqueTest, CancellationStopsTheEncoding) {
  const Batch batch = MakeRaggedBatch({"a"}, GenerateIds(kLargeIdCount, 1'000'000, true));
  CancellingAllocator allocator;
  // The hash table is the first allocation that is larger than the codes.
  allocator.min_bytes = kLargeIdCount * sizeof(int32_t) + 1;
  const RunOptions options{.allocator = &allocator, .cancelled = &allocator.cancelled};
  EXPECT_TRUE(absl::IsCancelled(
      CompileAndRun(Engine(), {{.stages = {Unique{}}}, {batch}}, options).status()));
  // The codes, the first indices and the table are allocated, but no buckets and no output.
  EXPECT_LT(allocator.allocator.counts().bytes_requested, kLargeIdCount * 16);
}

TEST(UniqueTest, IdsThatChangeDuringTheRunCorruptOnlyItsValues) {
  const auto allocator = std::make_shared<StrictAllocator>();
  const Engine engine({.threads = 2, .min_task_size = 1000, .allocator = allocator});
  for (const auto& [count, pool_size] : {std::pair<int64_t, uint64_t>{20'000, 1000},
                                         {kLargeIdCount, 1000},
                                         {kLargeIdCount, 1'000'000}}) {
    std::vector<int64_t> ids = GenerateIds(count, pool_size, true);
    Batch batch = MakeRaggedBatch({"a"}, ids);
    batch.values = Array<int64_t>(ids, nullptr);
    const Request request{
        {.stages = {Unique{}, Partition{.shards = 3, .by = Partition::By::kModulo}}}, {batch}};
    const std::jthread writer([&](const std::stop_token& stop) {
      for (std::mt19937_64 rng(2); !stop.stop_requested();) {
        WriteUninstrumented<int64_t>(&ids[rng() % count], rng() % pool_size);
      }
    });
    for (int run = 0; run < 3; ++run) {
      const absl::StatusOr<Result> result = CompileAndRun(engine, request);
      ASSERT_TRUE(result.ok()) << result.status();
      EXPECT_EQ(FindInvariantViolation(result), "");
      const auto [min, max] = std::ranges::minmax(Widen(*result->reverse_indices));
      EXPECT_EQ(min, 0);
      EXPECT_EQ(max + 1, static_cast<int64_t>(Size(result->batch.values)));
    }
  }
  EXPECT_EQ(allocator->counts().overruns, 0);
}

// Returns the inverse of an odd number modulo 2^64, by Newton's method.
uint64_t InvertMultiplier(uint64_t multiplier) {
  uint64_t inverse = multiplier;
  for (int i = 0; i < 5; ++i) inverse *= 2 - multiplier * inverse;
  return inverse;
}

uint64_t InvertMurmurHash3(uint64_t bits) {
  static const uint64_t first = InvertMultiplier(0xC4CEB9FE1A85EC53);
  static const uint64_t second = InvertMultiplier(0xFF51AFD7ED558CCD);
  bits = (bits ^ (bits >> 33)) * first;
  bits = (bits ^ (bits >> 33)) * second;
  return bits ^ (bits >> 33);
}

// Random ids take about 1.15 probes each, and put 256 ids in the average bucket.
void ExpectCostOfRandomIds(const std::string& name, absl::FunctionRef<uint64_t(uint64_t)> get_id) {
  constexpr int32_t kCount = 1 << 16;
  std::vector<int64_t> ids(kCount);
  std::vector<int32_t> bucket_sizes(256);
  const SeededIdHash hash;
  for (int32_t i = 0; i < kCount; ++i) {
    ids[i] = static_cast<int64_t>(get_id(i));
    ++bucket_sizes[hash(ids[i]) >> 24];
  }
  EXPECT_LT(std::ranges::max(bucket_sizes), 400) << name;

  BufferPool allocator;
  IdTable table(allocator);
  std::vector<int32_t> codes(kCount);
  std::vector<int32_t> first_indices(kCount);
  table.Encode(ids.data(), 0, kCount, codes.data(), first_indices.data());
  ASSERT_EQ(table.size(), kCount) << name;
  const int64_t insert_probe_count = table.probe_count();
  table.Encode(ids.data(), 0, kCount, codes.data(), first_indices.data());
  EXPECT_LT(table.probe_count() - insert_probe_count, kCount * 1.3) << name;
}

TEST(UniqueTest, StructuredIdsCostNoMoreThanRandomIds) {
  std::mt19937_64 rng(3);
  ExpectCostOfRandomIds("random", [&](uint64_t) { return rng(); });
  for (int shift = 0; shift <= 48; shift += 4) {
    ExpectCostOfRandomIds("multiples of 2^" + std::to_string(shift),
                          [=](uint64_t i) { return i << shift; });
  }
  ExpectCostOfRandomIds("equal halves", [](uint64_t i) { return i << 32 | i; });
  // The fixed hashes of these ids are 0 in their lowest and highest 24 bits.
  const uint64_t inverse = InvertMultiplier(0x9E3779B97F4A7C15);
  ExpectCostOfRandomIds("Fibonacci", [=](uint64_t i) { return (i << 24) * inverse; });
  ExpectCostOfRandomIds("MurmurHash3", [](uint64_t i) { return InvertMurmurHash3(i << 24); });
}

}  // namespace
}  // namespace sparseprep::test
