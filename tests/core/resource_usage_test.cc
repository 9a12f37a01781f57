// Tests the bounds on a request's resource usage: the output limit, scratch memory and linear
// running time.

#include <gtest/gtest.h>
#include <malloc.h>

#include <numeric>
#include <string>
#include <vector>

#include "sparseprep/engine.h"
#include "tests/core/requests.h"
#include "tests/core/resource_checks.h"
#include "tests/support/arrays.h"
#include "tests/support/compare.h"
#include "tests/support/constants.h"
#include "tests/support/random_generator.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

TEST(OutputLimitTest, RejectsABroadcastToBillionsOfSamples) {
  for (const int64_t sample_count : {int64_t{1} << 30, (int64_t{1} << 31) - 1}) {
    ExpectRejectedBeforeAllocating(MakeRequest({Expand{}}, {MakeBroadcastBatch(1, sample_count)}));
    ExpectRejectedBeforeAllocating(
        MakeRequest({Expand{}, Partition{}}, {MakeBroadcastBatch(0, sample_count)}));
    ExpectRejectedBeforeAllocating(MakeRequest(
        {Merge{}}, {MakeBroadcastBatch(1, sample_count), MakeBroadcastBatch(1, sample_count)}));
  }
}

TEST(OutputLimitTest, RejectsABroadcastWhoseRowsFitButWhoseIdsDoNot) {
  const Batch batch = MakeBroadcastBatch(1000, 100'000'000);
  ExpectRejectedBeforeAllocating(MakeRequest({Expand{}}, {batch}));
  ExpectRejectedBeforeAllocating(MakeRequest({Merge{}, Expand{}, Partition{.shards = 2}}, {batch}));
}

TEST(OutputLimitTest, RejectsALongRowThatEverySampleUses) {
  Batch batch = MakeBroadcastBatch(1 << 16, 1 << 16);  // 2^32 ids overflow a 32-bit count to 0.
  batch.inverse_indices = Array(std::vector<int32_t>(1 << 16));
  ExpectRejectedBeforeAllocating(MakeRequest({Expand{}}, {batch}));
  ExpectRejectedBeforeAllocating(MakeRequest({Expand{}, Partition{.shards = 8}}, {batch}));
}

TEST(OutputLimitTest, RejectsHugePadding) {
  for (const int64_t sample_count : {int64_t{1} << 30, int64_t{1} << 40, kInt64Max}) {
    for (const Batch& batch : {MakeUniformBatch(2, 1), MakeBroadcastBatch(1, 2)}) {
      ExpectRejectedBeforeAllocating(MakeRequest({Merge{.pad_to = sample_count}}, {batch}));
      ExpectRejectedBeforeAllocating(
          MakeRequest({Merge{.pad_to = sample_count}, Expand{}, Partition{.shards = 8}}, {batch}));
    }
  }
}

TEST(OutputLimitTest, RejectsHugePaddingBeforeAStageCopiesAKey) {
  Batch batch = MakeBroadcastBatch(3, 2);
  batch.values = Array<int64_t>{1, 2, 3};
  const Merge merge{.pad_to = kInt32Max};
  const Drop drop{.ids = {1}};
  ExpectRejectedBeforeAllocating(MakeRequest({merge, drop}, {batch}));
  ExpectRejectedBeforeAllocating(MakeRequest({merge, Hash{}, drop}, {batch}));
  ExpectRejectedBeforeAllocating(MakeRequest({merge, Expand{}, Hash{}, Unique{}}, {batch}));
}

TEST(OutputLimitTest, RejectsRowsTimesShardsAboveInt32Max) {
  for (const size_t row_count : {1 << 15, 1 << 16}) {
    ExpectRejectedBeforeAllocating(
        MakeRequest({Partition{.shards = kMaxShards}}, {MakeUniformBatch(row_count, 0)}));
  }
}

TEST(OutputLimitTest, CountsEveryTensorWithIdsAtFullWidth) {
  Batch batch = MakeUniformBatch(1, 1000);
  batch.values = StoreIds(Widen(batch.values), /*prefer_narrow=*/true);
  batch.weights = Array(std::vector<float>(1000));
  const Request request =
      MakeRequest({Partition{.shards = 2, .positions = true, .permutation = true}}, {batch});
  const auto get_status = [&](int64_t limit) {
    return CompileAndRun(Engine({.max_output_bytes = limit}), request, {.narrow_ids = true})
        .status();
  };
  constexpr int64_t kBytes = 2 * 4 + 1000 * (8 + 4 + 8 + 8);
  EXPECT_EQ(get_status(kBytes), absl::OkStatus());
  EXPECT_TRUE(absl::IsResourceExhausted(get_status(kBytes - 1)));
}

// Returns a batch with one broadcast row for "user", and a single-id row for each element of `ads`.
Batch MakeUserAndAdBatch(int32_t user_id_count, const std::vector<int64_t>& ads,
                         int64_t sample_count) {
  std::vector<int32_t> lengths(1 + ads.size(), 1);
  lengths[0] = user_id_count;
  std::vector<int64_t> ids(user_id_count, 7);
  ids.append_range(ads);
  return {.keys = {"user", "ad"},
          .lengths = Array(std::move(lengths)),
          .values = Array(std::move(ids)),
          .batch_size = sample_count,
          .strides = Array<int32_t>{1, static_cast<int32_t>(ads.size())}};
}

Dedup MakeGroupedDedup() { return {.groups = {{"user", "ad"}}}; }

TEST(OutputLimitTest, RejectsDedupOfABroadcastToBillionsOfSamples) {
  for (const int64_t sample_count : {int64_t{1} << 29, kInt32Max}) {
    ExpectRejectedBeforeAllocating(MakeRequest({Dedup{}}, {MakeBroadcastBatch(1, sample_count)}));
    ExpectRejectedBeforeAllocating(
        MakeRequest({Expand{}, Dedup{}}, {MakeBroadcastBatch(1, sample_count)}));
    ExpectRejectedBeforeAllocating(
        MakeRequest({Hash{}, Dedup{}, Expand{}}, {MakeBroadcastBatch(1, sample_count)}));
    ExpectRejectedBeforeAllocating(
        MakeRequest({MakeGroupedDedup()}, {MakeUserAndAdBatch(3, {1}, sample_count)}));
    ExpectRejectedBeforeAllocating(
        MakeRequest({Merge{.pad_to = sample_count}, Dedup{}}, {MakeUniformBatch(2, 1)}));
  }
}

TEST(OutputLimitTest, RejectsBoundsAndTruncateOnABroadcastToBillionsOfSamples) {
  Batch batch = MakeBroadcastBatch(3, kInt32Max);
  batch.values = Array<int64_t>{1, -1, 2};
  const Truncate truncate{.limit = 1};
  for (const Bounds& bounds : {Bounds{Bounds::OnError::kDrop}, Bounds{Bounds::OnError::kZero}}) {
    ExpectRejectedBeforeAllocating(MakeRequest({Expand{}, bounds, truncate}, {batch}));
    ExpectRejectedBeforeAllocating(MakeRequest({Expand{}, truncate, bounds}, {batch}));
    ExpectRejectedBeforeAllocating(MakeRequest({bounds, truncate, Expand{}}, {batch}));
    ExpectRejectedBeforeAllocating(MakeRequest({Merge{}, bounds, truncate}, {batch}));
    ExpectRejectedBeforeAllocating(
        MakeRequest({Merge{.pad_to = kInt32Max}, bounds, truncate}, {MakeUniformBatch(2, 2)}));
  }
}

TEST(OutputLimitTest, RejectsBoundsScanningAnExpansionThatTruncateWouldShrink) {
  ExpectRejectedBeforeAllocating(MakeRequest({Expand{}, Bounds{}, Truncate{.limit = 1}},
                                             {MakeBroadcastBatch(1 << 20, 1 << 20)}));
}

TEST(OutputLimitTest, RejectsAGroupThatRepeatsALongRowForEverySample) {
  std::vector<int64_t> ads(1 << 13);
  std::ranges::iota(ads, 0);
  const Batch batch = MakeUserAndAdBatch(1 << 17, ads, std::ssize(ads));
  ExpectRejectedBeforeAllocating(MakeRequest({MakeGroupedDedup()}, {batch}));
  ExpectRejectedBeforeAllocating(
      MakeRequest({MakeGroupedDedup(), Hash{.keys = {{"ad"}}}}, {batch}));
}

TEST(OutputLimitTest, RejectsAGroupThatRepeatsALongRowEvenIfALaterStageWouldShrinkIt) {
  std::vector<int64_t> ads(1 << 13);
  std::ranges::iota(ads, 0);
  const Batch batch = MakeUserAndAdBatch(1 << 17, ads, std::ssize(ads));
  ExpectRejectedBeforeAllocating(MakeRequest({MakeGroupedDedup(), Dedup{}}, {batch}));
}

TEST(OutputLimitTest, CountsOffsetsAndOnlyShardsInThePlacement) {
  const Request request = MakeRequest({Partition{.shards = 1000, .placement = {{"ad", {5}}}}},
                                      {MakeUniformBatch(100'000, 0)});
  const Engine engine({.max_output_bytes = 600'000});
  EXPECT_EQ(CompileAndRun(engine, request).status(), absl::OkStatus());
  EXPECT_TRUE(
      absl::IsResourceExhausted(CompileAndRun(engine, request, {.offsets = true}).status()));
}

// Returns a batch of 8 keys and 1,024 samples. Each key has `row_count` rows of 0 to 40 unhashed
// ids.
Batch GenerateDeduplicatedBatch(RandomGenerator& rng, int32_t row_count) {
  constexpr size_t kKeyCount = 8;
  constexpr size_t kSampleCount = 1024;
  std::vector<int32_t> lengths(kKeyCount * row_count);
  for (int32_t& length : lengths) length = rng.UniformBetween(0, 40);
  std::vector<int64_t> ids(std::accumulate(lengths.begin(), lengths.end(), 0));
  for (int64_t& id : ids) id = rng.NextBits();
  std::vector<int32_t> inverse_indices(kKeyCount * kSampleCount);
  for (size_t index = 0; index < inverse_indices.size(); ++index) {
    inverse_indices[index] = index * 37 % row_count;
  }
  return {.keys = {"a", "b", "c", "d", "e", "f", "g", "h"},
          .lengths = Array(std::move(lengths)),
          .values = Array(std::move(ids)),
          .strides = Array(std::vector<int32_t>(kKeyCount, row_count)),
          .inverse_indices = Array(std::move(inverse_indices))};
}

TEST(ScratchTest, FusedPlanUsesItsHashedIdsAndUnderAThirdOfItsOutputSize) {
  for (const int32_t row_count : {16, 128, 512, 1024}) {
    RandomGenerator rng(row_count);
    Request request =
        MakeRequest({Merge{}, Expand{}, Truncate{.limit = 30}, Hash{}, Partition{.shards = 8}}, {});
    for (int index = 0; index < 4; ++index) {
      request.batches.push_back(GenerateDeduplicatedBatch(rng, row_count));
    }
    for (const std::string& key : request.batches[0].keys) request.plan.tables[key] = 40'000'000;

    for (const bool narrow_ids : {false, true}) {
      const auto allocator = std::make_shared<StrictAllocator>();
      const absl::StatusOr<Result> result =
          CompileAndRun(Engine({.allocator = allocator}), request, {.narrow_ids = narrow_ids});
      ASSERT_EQ(result.status(), absl::OkStatus());
      const int64_t output_bytes =
          (4 * result->batch.lengths.size()) + ((narrow_ids ? 4 : 8) * Size(result->batch.values));
      EXPECT_GE(allocator->counts().peak_bytes, output_bytes);
      // Partition stores each hashed id between its passes, in 32 bits for a table of this size.
      const int64_t hashed_id_bytes = 4 * Size(result->batch.values);
      EXPECT_LT(allocator->counts().peak_bytes - output_bytes - hashed_id_bytes, output_bytes / 3)
          << row_count << " rows for 1024 samples, narrow_ids " << narrow_ids;
    }
  }
}

TEST(ScratchTest, EmptyBatchesUseNoMemoryPerShard) {
  Request request = MakeRequest({Merge{}, Expand{}}, {MakeBroadcastBatch(30'000, 100)});
  request.batches.resize(1000, MakeUniformBatch(0, 0));
  request.plan.stages.resize(50, Hash{});
  request.plan.stages.emplace_back(Partition{.shards = 2048});
  const auto allocator = std::make_shared<StrictAllocator>();
  const absl::StatusOr<Result> result = CompileAndRun(Engine({.allocator = allocator}), request);
  ASSERT_EQ(result.status(), absl::OkStatus());
  EXPECT_LT(allocator->counts().peak_bytes, 2 * 8 * Size(result->batch.values));
}

Keys MakeKeys(int64_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (int64_t key = 0; key < count; ++key) names.push_back(std::to_string(key));
  return Keys(std::move(names));
}

TEST(ScratchTest, ProgramBytesIsAtLeastItsHeapUsage) {
  const Keys keys = MakeKeys(2048);
  const Plan plan{.stages = std::vector<Stage>(kMaxStages, Dedup{})};
  const size_t bytes_before = mallinfo2().uordblks + mallinfo2().hblkhd;
  const absl::StatusOr<Program> program = Program::Compile(plan, keys);
  ASSERT_EQ(program.status(), absl::OkStatus());
  EXPECT_GE(program->bytes(), mallinfo2().uordblks + mallinfo2().hblkhd - bytes_before);
}

TEST(ScratchTest, PlanWithMaxStagesAndMaxKeysIsRejected) {
  const Plan plan{.stages = std::vector<Stage>(kMaxStages, Dedup{})};
  const absl::Status status = Program::Compile(plan, MakeKeys(kMaxKeys)).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
}

TEST(ScratchTest, RepeatedStagesDoNotAccumulateMemory) {
  constexpr int64_t kLimit = 1 << 20;
  std::vector<int64_t> ads(100);
  std::ranges::iota(ads, 0);
  // In both requests, one stage expands a small input to about half of kLimit.
  Request dedup_request = MakeRequest({}, {MakeBroadcastBatch(1, 120'000)});
  dedup_request.plan.stages.resize(kMaxStages, Dedup{});
  Request rewrite_request = MakeRequest({}, {MakeUserAndAdBatch(1200, ads, std::ssize(ads))});
  rewrite_request.plan.tables["user"] = 100;
  while (std::ssize(rewrite_request.plan.stages) < kMaxStages) {
    rewrite_request.plan.stages.insert(rewrite_request.plan.stages.end(),
                                       {MakeGroupedDedup(), Hash{.keys = {{"user"}}}});
  }
  for (Request request : {dedup_request, rewrite_request}) {
    const auto allocator = std::make_shared<StrictAllocator>();
    const Engine engine({.max_output_bytes = kLimit, .allocator = allocator});
    const absl::Status status = CompileAndRun(engine, request).status();
    EXPECT_TRUE(status.ok() || absl::IsResourceExhausted(status)) << status;
    EXPECT_LT(allocator->counts().peak_bytes, 6 * kLimit);
    request.plan.stages.resize(4);
    EXPECT_EQ(CompileAndRun(engine, request).status(), absl::OkStatus());
  }
}

// A quadratic algorithm would exceed the test timeout at this size.
constexpr int32_t kLargeSize = 1 << 20;

void ExpectDedupStrides(const std::vector<int32_t>& strides, const Request& request) {
  SCOPED_TRACE(DescribeRequest(request));
  const absl::StatusOr<Result> result = CompileAndRun(Engine(), request);
  ASSERT_EQ(result.status(), absl::OkStatus());
  EXPECT_EQ(std::vector(result->batch.strides->begin(), result->batch.strides->end()), strides);
}

TEST(LinearTimeTest, DedupReadsABroadcastRowOnce) {
  const Batch batch = MakeBroadcastBatch(kLargeSize, kLargeSize);
  ExpectDedupStrides({1}, MakeRequest({Dedup{}}, {batch}));
  ExpectDedupStrides({1}, MakeRequest({Merge{}, Hash{}, Dedup{}}, {batch, batch}));
  ExpectDedupStrides({1},
                     MakeRequest({Expand{}, Truncate{.limit = kLargeSize - 1}, Dedup{}}, {batch}));
  EXPECT_EQ(CompileAndRun(Engine(), MakeRequest({Dedup{}}, {batch}))->health.dedup_ratio,
            kLargeSize);
}

TEST(LinearTimeTest, DedupComparesTwoEqualRowsOnce) {
  std::vector<int32_t> alternating(kLargeSize);
  for (int32_t sample = 0; sample < kLargeSize; ++sample) alternating[sample] = sample % 2;
  Batch batch = MakeUniformBatch(2, 1'000'000);
  batch.strides = Array<int32_t>{2};
  batch.inverse_indices = Array(std::move(alternating));
  ExpectDedupStrides({1}, MakeRequest({Dedup{}}, {batch}));
}

TEST(LinearTimeTest, GroupedDedupReadsABroadcastRowOnce) {
  std::vector<int64_t> ads(kLargeSize);
  ads.back() = 1;
  ExpectDedupStrides(
      {2, 2}, MakeRequest({MakeGroupedDedup()}, {MakeUserAndAdBatch(kLargeSize, ads, kLargeSize)}));
}

// `make_id(row, position)` must make every row distinct.
void ExpectAllRowsKept(int32_t length, uint64_t (*make_id)(uint64_t row, int32_t position)) {
  std::vector<int64_t> ids(size_t{kLargeSize} * length);
  for (size_t index = 0; index < ids.size(); ++index) {
    ids[index] = make_id(index / length, index % length);
  }
  const Batch batch = {.keys = {"ad"},
                       .lengths = Array(std::vector<int32_t>(kLargeSize, length)),
                       .values = Array(std::move(ids))};
  ExpectDedupStrides({kLargeSize}, MakeRequest({Dedup{}}, {batch}));
}

// Returns the x for which odd * x = 1 modulo 2^64, using Newton's method.
constexpr uint64_t ComputeModularInverse(uint64_t odd) {
  uint64_t x = odd;
  while (odd * x != 1) x *= 2 - odd * x;
  return x;
}

// Returns the id that MurmurHash3's finalizer maps to `hash`.
uint64_t InvertMurmurFinalizer(uint64_t hash) {
  constexpr uint64_t kSecondMultiplierInverse = ComputeModularInverse(0xC4CEB9FE1A85EC53);
  constexpr uint64_t kFirstMultiplierInverse = ComputeModularInverse(0xFF51AFD7ED558CCD);
  hash = (hash ^ hash >> 33) * kSecondMultiplierInverse;
  hash = (hash ^ hash >> 33) * kFirstMultiplierInverse;
  return hash ^ hash >> 33;
}

TEST(LinearTimeTest, DedupHandlesIdsThatCollideInCommonHashes) {
  constexpr uint64_t kFibonacciInverse = ComputeModularInverse(0x9E3779B97F4A7C15);
  // The top and bottom 22 bits of each hash are 0, so they collide whichever end a hash table uses.
  ExpectAllRowsKept(1, [](uint64_t row, int32_t) { return row << 22; });
  ExpectAllRowsKept(1, [](uint64_t row, int32_t) { return (row << 22) * kFibonacciInverse; });
  ExpectAllRowsKept(1, [](uint64_t row, int32_t) { return InvertMurmurFinalizer(row << 22); });
  ExpectAllRowsKept(1, [](uint64_t row, int32_t) { return row << 32; });
}

TEST(LinearTimeTest, DedupHandlesRowsThatCollideInCommonHashes) {
  // These rows collide under XOR, under addition, and under a base-31 polynomial hash.
  ExpectAllRowsKept(2, [](uint64_t row, int32_t) { return row; });
  ExpectAllRowsKept(2, [](uint64_t row, int32_t position) { return position == 0 ? row : -row; });
  ExpectAllRowsKept(2,
                    [](uint64_t row, int32_t position) { return position == 0 ? row : -31 * row; });
  // The first word of XXH3's public secret makes it multiply the next id by 0.
  ExpectAllRowsKept(4, [](uint64_t row, int32_t position) -> uint64_t {
    return position == 1 ? row : 0xBE4BA423396CFEB8;
  });
}

}  // namespace
}  // namespace sparseprep::test
