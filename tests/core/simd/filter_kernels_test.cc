#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "core/simd/bounds.h"
#include "core/simd/mask.h"
#include "sparseprep/vector_target.h"

namespace sparseprep {
namespace {

class FilterKernelTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { ASSERT_TRUE(UseVectorTarget(GetParam()).ok()); }
  void TearDown() override { ASSERT_TRUE(UseVectorTarget(original_target_).ok()); }

  // The mask has no spare capacity, so that a sanitizer detects a read past its end.
  std::vector<uint8_t> GenerateMask(int64_t size, double kept_fraction) {
    std::vector<uint8_t> mask(size);
    std::bernoulli_distribution is_kept(kept_fraction);
    for (uint8_t& flag : mask) flag = is_kept(random_) ? 1 : 0;
    return mask;
  }

  std::vector<int32_t> GenerateLengths(int row_count, int32_t max_length) {
    std::vector<int32_t> lengths(row_count);
    std::uniform_int_distribution<int32_t> distribution(0, max_length);
    for (int32_t& length : lengths) length = distribution(random_);
    return lengths;
  }

  template <class From, class To>
  void CheckCompression(int64_t count, double kept_fraction) {
    const std::vector<uint8_t> mask = GenerateMask(count, kept_fraction);
    std::vector<From> values(count);
    std::vector<To> expected;
    for (int64_t i = 0; i < count; ++i) {
      values[i] = static_cast<From>(random_());
      if (mask[i] != 0) expected.push_back(static_cast<To>(values[i]));
    }
    constexpr To kSentinel = -7;
    std::vector<To> actual(expected.size() + kCompressPadding + 1, kSentinel);
    const int64_t kept_count = CompressByMask(values.data(), mask.data(), count, actual.data());
    EXPECT_EQ(actual.back(), kSentinel);
    actual.resize(kept_count);
    EXPECT_EQ(actual, expected) << "count " << count << ", kept_fraction " << kept_fraction;
  }

  // The ids are from -2 to 101.
  template <class Id>
  void CheckDropOutOfBounds(int64_t count, int64_t row_count) {
    std::vector<Id> ids(count);
    std::vector<Id> expected_ids;
    std::vector<uint16_t> expected_indices;
    for (int64_t i = 0; i < count; ++i) {
      ids[i] = static_cast<Id>(random_() % 104) - 2;
      if (ids[i] >= 0 && ids[i] < row_count) {
        expected_ids.push_back(ids[i]);
      } else {
        expected_indices.push_back(static_cast<uint16_t>(i));
      }
    }
    std::vector<Id> kept_ids(count);
    std::vector<uint16_t> indices(count);
    indices.resize(DropOutOfBounds({.row_count = row_count}, ids.data(), count, kept_ids.data(),
                                   indices.data()));
    kept_ids.resize(count - indices.size());
    EXPECT_EQ(kept_ids, expected_ids) << "count " << count << ", row_count " << row_count;
    EXPECT_EQ(indices, expected_indices) << "count " << count << ", row_count " << row_count;
  }

 private:
  std::string original_target_ = ActiveVectorTarget();
  std::mt19937_64 random_{1};
};

TEST_P(FilterKernelTest, CountsKeptElementsOfShortAndLongRows) {
  for (const int32_t max_length : {0, 1, 20, 70, 500}) {
    for (const int row_count : {0, 1, 5, 300}) {
      const std::vector<int32_t> lengths = GenerateLengths(row_count, max_length);
      const std::vector<uint8_t> mask =
          GenerateMask(std::reduce(lengths.begin(), lengths.end()), 0.9);
      std::vector<int32_t> expected;
      auto row = mask.begin();
      for (const int32_t length : lengths) {
        expected.push_back(static_cast<int32_t>(std::count(row, row + length, 1)));
        row += length;
      }
      std::vector<int32_t> actual(row_count);
      CountMaskByRow(mask.data(), lengths.data(), row_count, actual.data());
      EXPECT_EQ(actual, expected) << "max_length " << max_length << ", row_count " << row_count;
    }
  }
}

TEST_P(FilterKernelTest, CompressesEveryPairOfWidthsWithinThePadding) {
  for (const int64_t count : {0, 1, 7, 16, 33, 1024}) {
    for (const double kept_fraction : {0.0, 0.5, 1.0}) {
      CheckCompression<int32_t, int32_t>(count, kept_fraction);
      CheckCompression<int64_t, int64_t>(count, kept_fraction);
      CheckCompression<int32_t, int64_t>(count, kept_fraction);
      CheckCompression<int64_t, int32_t>(count, kept_fraction);
    }
  }
}

TEST_P(FilterKernelTest, DropsIdsOutsideSmallAndLargeTables) {
  for (const int64_t count : {0, 63, 64, 200, 1024}) {
    for (const int64_t row_count : {int64_t{1}, int64_t{100}, int64_t{1} << 40}) {
      CheckDropOutOfBounds<int32_t>(count, row_count);
      CheckDropOutOfBounds<int64_t>(count, row_count);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EveryVectorTarget, FilterKernelTest, testing::ValuesIn(VectorTargets()));

}  // namespace
}  // namespace sparseprep
