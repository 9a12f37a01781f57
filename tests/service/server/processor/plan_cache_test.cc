#include "service/server/processor/plan_cache.h"

#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace sparseprep::test {
namespace {

// The cache does not parse a source. Each program is identified by its only key, `name`.
void InsertPlan(PlanCache& cache, const std::string& name, size_t plan_bytes = 0) {
  cache.Insert({.plan_fields = std::string(plan_bytes, 'p'), .key_fields = name},
               Program::Compile({}, {name}).value());
}

bool ContainsPlan(PlanCache& cache, const std::string& name, size_t plan_bytes = 0) {
  const std::optional<Program> found =
      cache.Find({.plan_fields = std::string(plan_bytes, 'p'), .key_fields = name});
  if (!found) return false;
  EXPECT_EQ(found->keys()[0], name);
  return true;
}

TEST(PlanCache, ComparesPlanFieldsAndKeyFieldsSeparately) {
  PlanCache cache;
  InsertPlan(cache, "pa", 1);
  EXPECT_TRUE(ContainsPlan(cache, "pa", 1));
  EXPECT_FALSE(ContainsPlan(cache, "pa", 2));
  EXPECT_FALSE(ContainsPlan(cache, "pb", 1));
  EXPECT_FALSE(ContainsPlan(cache, "a", 2));
}

TEST(PlanCache, EvictsTheLeastRecentlyUsed) {
  PlanCache cache({.max_entries = 2});
  InsertPlan(cache, "a");
  InsertPlan(cache, "b");
  EXPECT_TRUE(ContainsPlan(cache, "a"));
  InsertPlan(cache, "c");
  EXPECT_FALSE(ContainsPlan(cache, "b"));
  EXPECT_TRUE(ContainsPlan(cache, "a") && ContainsPlan(cache, "c"));
}

TEST(PlanCache, InsertingTwiceCreatesOneEntry) {
  PlanCache cache({.max_entries = 2});
  for (const char* name : {"a", "b", "b"}) InsertPlan(cache, name);
  EXPECT_TRUE(ContainsPlan(cache, "a") && ContainsPlan(cache, "b"));
}

TEST(PlanCache, StaysWithinMaxBytes) {
  PlanCache cache({.max_bytes = 1'000'000});
  for (int i = 0; i < 100; ++i) InsertPlan(cache, std::to_string(i), 20'000);
  EXPECT_FALSE(ContainsPlan(cache, "49", 20'000));
  EXPECT_TRUE(ContainsPlan(cache, "98", 20'000) && ContainsPlan(cache, "99", 20'000));
}

TEST(PlanCache, OversizedPlanEvictsNothing) {
  PlanCache cache({.max_bytes = 100'000});
  InsertPlan(cache, "small");
  InsertPlan(cache, "huge", 100'000);
  EXPECT_FALSE(ContainsPlan(cache, "huge", 100'000));
  EXPECT_TRUE(ContainsPlan(cache, "small"));
}

TEST(PlanCache, FindReturnsTheCorrectProgramUnderConcurrentEviction) {
  PlanCache cache({.max_entries = 4});
  std::vector<std::jthread> threads;
  for (int step = 1; step <= 4; ++step) {
    threads.emplace_back([&cache, step] {
      for (int i = 0; i < 2000; ++i) {
        const std::string name = std::to_string(i / 2 * step % 7);
        if (!ContainsPlan(cache, name)) InsertPlan(cache, name);
      }
    });
  }
  threads.clear();
  int cached_count = 0;
  for (int i = 0; i < 7; ++i) cached_count += ContainsPlan(cache, std::to_string(i));
  EXPECT_EQ(cached_count, 4);
}

}  // namespace
}  // namespace sparseprep::test
