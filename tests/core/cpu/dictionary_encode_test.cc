#include "core/cpu/dictionary_encode.h"

#include <gtest/gtest.h>

#include <map>
#include <ranges>
#include <vector>

#include "tests/support/random_generator.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

// The codes differ only in bits from `shift` upwards.
template <class Code>
void ExpectExactEncoding(int32_t count, int shift) {
  RandomGenerator rng(count);
  std::vector<Code> codes(count);
  std::vector<int32_t> expected_indices(count);
  std::vector<int32_t> expected_first_indices;
  std::map<Code, int32_t> dictionary;
  for (int32_t i = 0; i < count; ++i) {
    codes[i] = static_cast<Code>((rng.UniformBelow(count) - count / 2) << shift);
    const auto [entry, is_new] = dictionary.try_emplace(codes[i], dictionary.size());
    expected_indices[i] = entry->second;
    if (is_new) expected_first_indices.push_back(i);
  }

  SCOPED_TRACE(testing::Message() << "count " << count << ", shift " << shift);
  StrictAllocator allocator;
  std::vector<int32_t> indices(count);
  std::vector<int32_t> first_indices(count);
  first_indices.resize(
      DictionaryEncode(codes.data(), count, indices.data(), first_indices.data(), allocator));
  EXPECT_EQ(indices, expected_indices);
  EXPECT_EQ(first_indices, expected_first_indices);
  EXPECT_EQ(allocator.counts().overruns, 0);
}

TEST(DictionaryEncodeTest, IndexesCodesInOrderOfFirstOccurrence) {
  for (const int32_t count : {0, 1, 2, 31, 32, 33, 5000, 70'000}) {
    ExpectExactEncoding<int32_t>(count, 0);
    ExpectExactEncoding<int64_t>(count, 0);
    ExpectExactEncoding<int64_t>(count, 40);
  }
}

TEST(DictionaryEncodeTest, AllDistinctCodesAtTheLimitOfNarrowSlots) {
  for (const int32_t count : {65'535, 65'536, 65'537}) {
    const std::vector<int32_t> codes(std::from_range, std::views::iota(0, count));
    StrictAllocator allocator;
    std::vector<int32_t> indices(count);
    std::vector<int32_t> first_indices(count);
    EXPECT_EQ(
        DictionaryEncode(codes.data(), count, indices.data(), first_indices.data(), allocator),
        count);
    EXPECT_EQ(indices, codes);
    EXPECT_EQ(first_indices, codes);
  }
}

}  // namespace
}  // namespace sparseprep::test
