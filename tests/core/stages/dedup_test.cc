// Covers inputs that random requests rarely have: rows that differ only in the middle, and keys
// that are large enough for the threads to share their hash tables.
#include <gtest/gtest.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "sparseprep/engine.h"
#include "tests/core/requests.h"
#include "tests/support/arrays.h"
#include "tests/support/compare.h"
#include "tests/support/random_generator.h"
#include "tests/support/reference.h"

namespace sparseprep::test {
namespace {

TEST(DedupTest, DistinguishesRowsWithEqualEnds) {
  for (int seed = 0; seed < 60; ++seed) {
    RandomGenerator rng(seed);
    const int64_t min_length = rng.Choose({5, 6, 8, 9, 16, 17, 33, 70, 600});
    const int64_t max_length = min_length + rng.UniformBelow(2);
    const bool weighted = rng.BernoulliOneIn(3);
    std::vector<int32_t> lengths(2 * rng.UniformBetween(2, 60));
    std::vector<int64_t> ids;
    std::vector<float> weights;
    for (int32_t& length : lengths) {
      length = rng.UniformBetween(min_length, max_length);
      const int64_t changed = ids.size() + rng.Choose({2, length / 2, length - 3});
      ids.resize(ids.size() + length, 7);
      weights.resize(ids.size(), 1);
      ids[changed] += rng.UniformBelow(2);
      if (rng.BernoulliOneIn(4)) weights[changed] = 2;
    }
    Batch batch{.keys = {"user", "ad"},
                .lengths = Array(std::move(lengths)),
                .values = StoreIds(ids, rng.BernoulliOneIn(2))};
    if (weighted) batch.weights = Array(std::move(weights));
    Dedup dedup;
    if (rng.BernoulliOneIn(2)) dedup.groups = {{"user", "ad"}};
    const Request request = MakeRequest({dedup}, {batch});
    ASSERT_EQ(FindDifferenceOnAnyEngine(request, RunReference(request)), "") << "seed " << seed;
  }
}

TEST(DedupTest, ThreadsShareOneLargeKey) {
  constexpr int32_t kRowCount = 300'000;
  // Few distinct rows use a hash table for each range, and many use the radix partition.
  for (const auto& [length, distinct_count] :
       {std::pair{1, 1000}, {1, kRowCount}, {5, 1000}, {5, kRowCount}}) {
    RandomGenerator rng(length);
    std::vector<int64_t> ids(kRowCount * length);
    std::vector<int32_t> row_indices(distinct_count, -1);
    std::vector<int32_t> expected_inverse;
    std::vector<int64_t> expected_ids;
    for (auto row = ids.begin(); row != ids.end(); row += length) {
      const int64_t id = row[length / 2] = rng.UniformBelow(distinct_count);
      if (row_indices[id] < 0) {
        row_indices[id] = static_cast<int32_t>(expected_ids.size() / length);
        expected_ids.insert(expected_ids.end(), row, row + length);
      }
      expected_inverse.push_back(row_indices[id]);
    }
    const Request request =
        MakeRequest({Dedup{}}, {{.keys = {"ad"},
                                 .lengths = Array(std::vector<int32_t>(kRowCount, length)),
                                 .values = Array(std::move(ids))}});
    for (const int thread_count : {1, 4}) {
      SCOPED_TRACE(testing::Message() << "length " << length << ", distinct_count "
                                      << distinct_count << ", thread_count " << thread_count);
      const absl::StatusOr<Result> result =
          CompileAndRun(Engine({.threads = thread_count, .min_task_size = 1000}), request);
      ASSERT_EQ(result.status(), absl::OkStatus());
      EXPECT_EQ(Widen(result->batch.values), expected_ids);
      EXPECT_EQ(std::vector(std::from_range, *result->batch.inverse_indices), expected_inverse);
    }
  }
}

}  // namespace
}  // namespace sparseprep::test
