#include "service/codec/tensor/convert.h"

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "sparseprep/vector_target.h"

namespace sparseprep {
namespace {

// Runs once for each instruction set.
class ConvertTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { ASSERT_EQ(UseVectorTarget(GetParam()), absl::OkStatus()); }
  void TearDown() override { ASSERT_EQ(UseVectorTarget(VectorTargets()[0]), absl::OkStatus()); }
};

// Returns values at and near the minimum and maximum of Narrow.
template <class Narrow, class T>
std::vector<T> MakeExtremeValues(size_t count) {
  using Limits = std::numeric_limits<Narrow>;
  std::vector<T> values(count);
  for (size_t i = 0; i < count; ++i) {
    const auto step = static_cast<int>(i % 101);
    values[i] = static_cast<T>(i % 3 == 0 ? Limits::min() + step : Limits::max() - step);
  }
  return values;
}

template <class Narrow, class From, class To>
void ExpectLosslessConversion() {
  for (const size_t count : {0, 1, 7, 16, 65, 4096, 9001}) {
    const std::vector<From> source = MakeExtremeValues<Narrow, From>(count);
    const std::string misaligned =
        "x" + std::string(reinterpret_cast<const char*>(source.data()), count * sizeof(From));
    for (const StoreMode store_mode : {StoreMode::kCached, StoreMode::kNonTemporal}) {
      std::vector<To> destination(count + 2, 42);
      EXPECT_EQ(Convert<From>(misaligned.data() + 1, count, destination.data() + 1, store_mode),
                count);
      EXPECT_TRUE(std::equal(source.begin(), source.end(), destination.begin() + 1)) << count;
      EXPECT_EQ(destination.front(), 42);
      EXPECT_EQ(destination.back(), 42);
    }
  }
}

template <class From, class To>
void ExpectOverflowDetected() {
  constexpr size_t kCount = 4200;
  std::vector<To> destination(kCount);
  for (const From out_of_range_value :
       {From{std::numeric_limits<To>::min()} - 1, From{std::numeric_limits<To>::max()} + 1,
        std::numeric_limits<From>::min(), std::numeric_limits<From>::max()}) {
    for (const size_t index : {0, 9, 23, 63, 4095, 4096, 4199}) {
      std::vector<From> source = MakeExtremeValues<To, From>(kCount);
      source[index] = out_of_range_value;
      EXPECT_EQ(
          Convert<From>(reinterpret_cast<const char*>(source.data()), kCount, destination.data()),
          index)
          << out_of_range_value;
    }
  }
}

TEST_P(ConvertTest, PreservesInRangeElements) {
  ExpectLosslessConversion<int32_t, int64_t, int32_t>();
  ExpectLosslessConversion<int32_t, int32_t, int64_t>();
  ExpectLosslessConversion<int32_t, int32_t, int32_t>();
  ExpectLosslessConversion<uint8_t, int32_t, uint8_t>();
  ExpectLosslessConversion<uint8_t, uint8_t, int32_t>();
}

TEST_P(ConvertTest, ReturnsIndexOfOutOfRangeElement) {
  ExpectOverflowDetected<int64_t, int32_t>();
  ExpectOverflowDetected<int32_t, uint8_t>();
}

INSTANTIATE_TEST_SUITE_P(Targets, ConvertTest, testing::ValuesIn(VectorTargets()));

}  // namespace
}  // namespace sparseprep
