// Model checkpoints depend on these hash values, so they must never change. They were computed with
// the xxHash library.

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <vector>

#include "tests/support/arrays.h"
#include "tests/support/compare.h"
#include "tests/support/reference.h"

namespace sparseprep::test {
namespace {

using Ids = std::array<int64_t, 9>;

constexpr Ids kIds = {0,         1,        -1, 123456789, INT32_MIN, INT32_MAX, int64_t{1} << 32,
                      INT64_MIN, INT64_MAX};
constexpr size_t kNarrowIdCount = 6;

// Repeats the first `count` ids, so that each occurs in several vector lanes and in a loop's tail.
std::vector<int64_t> RepeatIds(const Ids& ids, size_t count) {
  std::vector<int64_t> repeated(159);
  for (size_t index = 0; index < repeated.size(); ++index) repeated[index] = ids[index % count];
  return repeated;
}

void ExpectHashes(const Hash& hash, int64_t table_rows, const Ids& hashes) {
  const auto check_hashes = [&](IdType id_type, size_t count) {
    const std::vector<int64_t> ids = RepeatIds(kIds, count);
    const Request request = {.plan = {.tables = {{"ad", table_rows}}, .stages = {hash}},
                             .batches = {{.keys = {"ad"},
                                          .lengths = {static_cast<int32_t>(ids.size())},
                                          .values = StoreIds(ids, /*prefer_narrow=*/true),
                                          .id_type = id_type}}};
    SCOPED_TRACE(DescribeRequest(request));
    const ExpectedResult expected = RunReference(request);
    ASSERT_EQ(std::get<ReferenceOutput>(expected).tensors.values, RepeatIds(hashes, count));
    EXPECT_EQ(FindDifferenceOnAnyEngine(request, expected), "");
  };
  check_hashes(IdType::kInt64, kIds.size());
  check_hashes(IdType::kInt64, kNarrowIdCount);
  if (table_rows <= int64_t{1} << 31) check_hashes(IdType::kInt32, kNarrowIdCount);
}

TEST(HashTest, MixMatchesGoldenValues) {
  ExpectHashes({.salt = 0}, 1000, {779, 186, 316, 152, 759, 310, 932, 509, 633});
  ExpectHashes(
      {.salt = 0}, 40'000'000,
      {31168963, 7458708, 12667102, 6109263, 30373831, 12421072, 37292065, 20399867, 25344121});
  ExpectHashes(
      {.salt = 1}, 40'000'000,
      {24737351, 20844155, 19219620, 24111495, 11399910, 3640591, 1730173, 36547899, 1266436});
  ExpectHashes({.salt = 0x0123456789ABCDEF}, int64_t{1} << 31,
               {1113719741, 829246887, 239630774, 1672612336, 1273066538, 1345712941, 1131213464,
                1180495813, 2073093751});
  ExpectHashes({.salt = UINT64_MAX}, 7, {1, 3, 5, 5, 6, 0, 3, 5, 4});
  ExpectHashes({.salt = 42}, (int64_t{1} << 32) + 1,
               {1167487105, 3819754975, 1093339288, 3411342913, 2440818907, 2557145225, 3307756940,
                2415750783, 3650462022});
  ExpectHashes({.salt = 0}, INT64_MAX,
               {7187073606193763947, 1719861150632230038, 2920834987923874313, 1408700182178542954,
                7003728792498012285, 2864104369215445880, 8598964789973771564, 4703889118924179246,
                5843956647393521570});
}

TEST(HashTest, ModuloMatchesGoldenValuesAndIgnoresTheSalt) {
  const Hash modulo{.method = Hash::Method::kModulo, .salt = 99};
  ExpectHashes(modulo, 7, {0, 1, 6, 1, 5, 1, 4, 6, 0});
  ExpectHashes(modulo, 1000, {0, 1, 999, 789, 352, 647, 296, 192, 807});
  ExpectHashes(modulo, int64_t{1} << 31,
               {0, 1, 2147483647, 123456789, 0, 2147483647, 0, 0, 2147483647});
  ExpectHashes(modulo, INT64_MAX,
               {0, 1, 9223372036854775806, 123456789, 9223372034707292159, 2147483647, 4294967296,
                9223372036854775806, 0});
}

}  // namespace
}  // namespace sparseprep::test
