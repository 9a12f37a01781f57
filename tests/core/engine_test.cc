// Tests the engine's guarantees other than correct results: memory, timings and thread safety.

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include "sparseprep/engine.h"
#include "sparseprep/vector_target.h"
#include "tests/core/requests.h"
#include "tests/support/columns.h"
#include "tests/support/compare.h"
#include "tests/support/random_requests.h"
#include "tests/support/random_tables.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

constexpr GeneratorOptions kMedium{
    {.max_batches = 3, .max_keys = 4, .max_samples = 200, .max_ids = 2000}};

TEST(MemoryTest, AnyAllocationFailureReturnsAnErrorWithoutLeaks) {
  const auto allocator = std::make_shared<StrictAllocator>();
  const Engine engine({.threads = 3, .min_task_size = 500, .allocator = allocator});
  int failure_count = 0;
  for (int seed = 0; seed < 110; ++seed) {
    RandomGenerator rng(seed);
    const GeneratorOptions options{
        .scale = kMedium.scale, .partition = seed % 3 != 0, .any_stages = seed >= 30};
    const Request request =
        seed < 80 ? GenerateRandomRequest(rng, options) : GenerateTableRequest(rng, options.scale);
    for (int allocation_limit = 0;; ++allocation_limit, ++failure_count) {
      ASSERT_EQ(allocator->counts().live_blocks, 0) << "seed " << seed;
      allocator->FailAfter(allocation_limit);
      const absl::StatusOr<Result> result = CompileAndRun(engine, request);
      if (absl::IsResourceExhausted(result.status()) && allocation_limit < 10'000) continue;
      ASSERT_EQ(FindDifference(result, RunReference(request)), "") << "seed " << seed;
      break;
    }
  }
  EXPECT_GE(failure_count, 80);
}

TEST(MemoryTest, SingleShardResultAliasesTheInput) {
  Batch batch = MakeUniformBatch(50, 3);
  batch.weights = Array(std::vector<float>(150));
  const std::vector<std::vector<Stage>> plans = {{},
                                                 {Partition{}},
                                                 {Partition{.by = Partition::By::kModulo}},
                                                 {Merge{}, Expand{}, Partition{}},
                                                 {Select{{"ad"}}, Truncate{.limit = 3}, Bounds{}}};
  for (const std::vector<Stage>& stages : plans) {
    const Request request = MakeRequest(stages, {batch});
    SCOPED_TRACE(DescribeRequest(request));
    const absl::StatusOr<Result> result = CompileAndRun(Engine(), request);
    ASSERT_EQ(result.status(), absl::OkStatus());
    EXPECT_EQ(result->batch.lengths.data(), batch.lengths.data());
    EXPECT_EQ(result->batch.weights->data(), batch.weights->data());
    EXPECT_EQ(std::get<Array<int64_t>>(result->batch.values).data(),
              std::get<Array<int64_t>>(batch.values).data());
  }
}

TEST(MemoryTest, AResultOutlivesItsEngineAndInput) {
  for (const int64_t shard_count : {1, 4}) {
    const auto make_request = [&] {
      return MakeRequest({Partition{.shards = shard_count}}, {MakeUniformBatch(50, 3)});
    };
    const absl::StatusOr<Result> result = CompileAndRun(Engine(), make_request());
    EXPECT_EQ(FindDifference(result, RunReference(make_request())), "");
  }
}

TEST(MemoryTest, NarrowIdsAppliesWhenTableSizeFitsIn32Bits) {
  const Request request = MakeRequest({Partition{.shards = 4}}, {MakeUniformBatch(50, 3)});
  const absl::StatusOr<Result> result = CompileAndRun(Engine(), request, {.narrow_ids = true});
  ASSERT_EQ(result.status(), absl::OkStatus());
  EXPECT_TRUE(std::holds_alternative<Array<int32_t>>(result->batch.values));
}

std::string GetTimedPhases(const Request& request) {
  Timings timings;
  CompileAndRun(Engine(), request, {.timings = &timings}).IgnoreError();
  std::string names;
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    if (!timings[static_cast<Phase>(phase)]) continue;
    names.append(names.empty() ? "" : " ").append(kPhaseNames[phase]);
  }
  return names;
}

TEST(TimingsTest, ContainExactlyThePhasesThatRan) {
  const Batch batch = MakeBroadcastBatch(3, 5);
  const Partition partition{.shards = 4};
  EXPECT_EQ(GetTimedPhases(MakeRequest({Merge{}}, {batch, batch})), "validate merge gather");
  EXPECT_EQ(GetTimedPhases(MakeRequest({Expand{}}, {batch})), "validate expand gather");
  EXPECT_EQ(GetTimedPhases(MakeRequest({partition}, {batch})), "validate partition");
  EXPECT_EQ(GetTimedPhases(MakeRequest({Partition{}}, {batch})), "validate partition");
  EXPECT_EQ(GetTimedPhases(MakeRequest({Merge{}, Expand{}, partition}, {batch, batch})),
            "validate merge expand partition");
}

TEST(TimingsTest, ContainEachRowStage) {
  const Batch batch = MakeUniformBatch(5, 3);
  EXPECT_EQ(GetTimedPhases(MakeRequest({Dedup{}}, {batch})), "validate dedup gather");
  EXPECT_EQ(GetTimedPhases(MakeRequest({Select{}}, {batch})), "validate select gather");
  EXPECT_EQ(GetTimedPhases(MakeRequest({Truncate{.limit = 2}}, {batch})),
            "validate truncate gather");
  EXPECT_EQ(GetTimedPhases(MakeRequest({Drop{{1}}}, {batch})), "validate gather drop");
  EXPECT_EQ(GetTimedPhases(MakeRequest({Unique{}}, {batch})), "validate gather unique");
  const Table table = MakeTable({{"ad", MakeStringChunk({"text"})}});
  EXPECT_TRUE(
      GetTimedPhases({.plan = {.stages = {Extract{{{"ad", feature::Text{}}}}}}, .tables = {table}})
          .contains("extract"));
}

TEST(TimingsTest, ContainNoPhaseForFusedHashOrBounds) {
  const Batch batch = MakeUniformBatch(5, 3);
  const Truncate truncate{.limit = 2};
  const Partition partition{.shards = 4};
  EXPECT_EQ(GetTimedPhases(MakeRequest({Hash{}}, {batch})), "validate gather");
  EXPECT_EQ(GetTimedPhases(MakeRequest({Hash{}, truncate, partition}, {batch})),
            "validate truncate partition");
  using enum Bounds::OnError;
  for (const Bounds& bounds : {Bounds{kReject}, Bounds{kDrop}, Bounds{kZero}}) {
    SCOPED_TRACE(DescribeRequest(MakeRequest({bounds}, {})));
    EXPECT_EQ(GetTimedPhases(MakeRequest({bounds, Hash{}}, {batch})), "validate gather");
    EXPECT_EQ(GetTimedPhases(MakeRequest({truncate, bounds, partition}, {batch})),
              "validate truncate partition");
    // Here bounds checks ids that truncate then removes, so it cannot be fused and needs its own
    // pass.
    EXPECT_EQ(GetTimedPhases(MakeRequest({bounds, truncate}, {batch})),
              "validate truncate bounds gather");
  }
}

TEST(TimingsTest, StopAtThePhaseThatFailed) {
  Batch batch = MakeUniformBatch(1, 1);
  batch.values = Array<int64_t>{100};
  EXPECT_EQ(GetTimedPhases(MakeRequest({Partition{.shards = 4}}, {batch})), "validate partition");
  batch.lengths = {-1};
  EXPECT_EQ(GetTimedPhases(MakeRequest({Partition{.shards = 4}}, {batch})), "validate");
}

TEST(ConcurrencyTest, CallersShareAnEngineAndItsPrograms) {
  struct Job {
    Request request;
    ExpectedResult expected;
    Program program;
  };
  std::vector<Job> jobs;
  for (int seed = 0; seed < 40; ++seed) {
    RandomGenerator rng(seed);
    Request request =
        GenerateRandomRequest(rng, {.scale = kMedium.scale, .any_stages = seed % 2 == 1});
    if (seed % 4 == 0) CorruptRequest(rng, request);
    const auto program = Program::Compile(request.plan, request.batches[0].keys);
    if (program.ok()) jobs.push_back({request, RunReference(request), *program});
  }
  ASSERT_GE(jobs.size(), 30);

  const Engine engine({.threads = 3, .min_task_size = 200});
  std::vector<std::jthread> callers(6);
  for (size_t caller = 0; caller < callers.size(); ++caller) {
    callers[caller] = std::jthread([&, caller] {
      for (size_t iteration = 0; iteration < 3 * jobs.size(); ++iteration) {
        const Job& job = jobs[(caller + iteration) % jobs.size()];
        EXPECT_EQ(FindDifference(engine.Run(job.program, job.request.batches), job.expected), "");
      }
    });
  }
}

TEST(VectorTargetTest, DefaultsToBestTargetAndSwitchesToAnyListedTarget) {
  std::vector<std::string> targets = VectorTargets();
  ASSERT_FALSE(targets.empty());
  EXPECT_EQ(ActiveVectorTarget(), targets[0]);
  std::ranges::reverse(targets);
  for (const std::string& target : targets) {
    EXPECT_EQ(UseVectorTarget(target), absl::OkStatus());
    EXPECT_EQ(ActiveVectorTarget(), target);
  }
  EXPECT_FALSE(UseVectorTarget("unknown_target").ok());
  EXPECT_EQ(ActiveVectorTarget(), targets.back());
}

}  // namespace
}  // namespace sparseprep::test
