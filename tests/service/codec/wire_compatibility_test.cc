// The codec has its own request parser, so these tests compare it with protobuf's.
#include <array>
#include <string>

#include "gtest/gtest.h"
#include "service/codec/wire/wire_format.h"
#include "tests/support/noncanonical_requests.h"
#include "tests/support/protobuf_oracle.h"
#include "tests/support/random_generator.h"

namespace sparseprep::test {
namespace {

// Returns whether the codec accepted `bytes`.
bool ExpectSameAsProtobuf(const std::string& bytes, RandomGenerator& rng) {
  const Comparison comparison = CompareWithProtobuf(bytes, rng);
  EXPECT_EQ(comparison.difference, "");
  return comparison.accepted;
}

TEST(WireCompatibility, NoncanonicalRequestsDecodeAsInProtobuf) {
  for (int seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomGenerator rng(seed);
    EXPECT_TRUE(ExpectSameAsProtobuf(GenerateNoncanonicalRequest(rng), rng));
  }
}

TEST(WireCompatibility, CorruptRequestsAreRejectedExactlyWhenProtobufRejectsThem) {
  constexpr int kSeedCount = 5000;
  int accepted_count = 0;
  for (int seed = 0; seed < kSeedCount && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomGenerator rng(seed);
    std::string bytes = GenerateNoncanonicalRequest(rng);
    const int64_t offset = rng.UniformBelow(std::ssize(bytes));
    if (rng.BernoulliOneIn(8)) {
      bytes.resize(offset);
    } else {
      bytes[offset] ^= static_cast<char>(1 << rng.UniformBelow(8));
    }
    accepted_count += ExpectSameAsProtobuf(bytes, rng);
  }
  EXPECT_GT(accepted_count, kSeedCount / 10);
  EXPECT_LT(accepted_count, kSeedCount * 9 / 10);
}

// Returns a request with `fields` at the top level (depth 0), in a batch (1) or in a tensor (2).
std::string NestInRequest(const std::string& fields, int depth) {
  if (depth == 0) return EncodeDelimitedField(2, "") + fields;
  return EncodeDelimitedField(2, depth == 1 ? fields : EncodeDelimitedField(3, fields));
}

TEST(WireCompatibility, GroupNestingLimitMatchesProtobuf) {
  RandomGenerator rng(0);
  for (const int depth : {0, 1, 2}) {
    std::string groups;
    for (int count = 1; count <= 102; ++count) {
      groups = EncodeGroup(9, groups);
      EXPECT_EQ(ExpectSameAsProtobuf(NestInRequest(groups, depth), rng), depth + count <= 100);
    }
  }
}

TEST(WireCompatibility, VarintLengthLimitMatchesProtobuf) {
  RandomGenerator rng(0);
  for (const int depth : {0, 1, 2}) {
    for (int padding = 0; padding < 12; ++padding) {
      SCOPED_TRACE(padding);
      ExpectSameAsProtobuf(
          NestInRequest(EncodeVarint(VarintTag(9), padding) + EncodeVarint(1), depth), rng);
      ExpectSameAsProtobuf(
          NestInRequest(EncodeVarint(VarintTag(9)) + EncodeVarint(1, padding), depth), rng);
      ExpectSameAsProtobuf(
          NestInRequest(EncodeVarint(DelimitedTag(9)) + EncodeVarint(0, padding), depth), rng);
    }
  }
}

// Returns a request with `fields` in the message at `depth`: a table, a column, a chunk, a buffer
// or its range.
std::string NestInTable(std::string fields, int depth) {
  constexpr std::array kFieldNumbers = {8, 2, 1, 4, 2};
  for (int level = depth - 1; level >= 0; --level) {
    fields = EncodeDelimitedField(kFieldNumbers[level], fields);
    if (level == 1) fields += EncodeDelimitedField(1, "name");
  }
  return fields;
}

TEST(WireCompatibility, GroupNestingLimitInTablesMatchesProtobuf) {
  RandomGenerator rng(0);
  for (int depth = 1; depth <= 5; ++depth) {
    std::string groups;
    for (int count = 1; count <= 102; ++count) {
      groups = EncodeGroup(9, groups);
      EXPECT_EQ(ExpectSameAsProtobuf(NestInTable(groups, depth), rng), depth + count <= 100);
    }
  }
}

TEST(WireCompatibility, Utf8ValidationMatchesProtobuf) {
  RandomGenerator rng(0);
  const auto is_accepted = [&](const char* text) {
    return ExpectSameAsProtobuf(NestInTable(EncodeDelimitedField(2, text), /*depth=*/2), rng);
  };
  for (const char* text : {"\x7F", "\xC2\x80", "\xE0\xA0\x80", "\xED\x9F\xBF", "\xEE\x80\x80",
                           "\xF0\x90\x80\x80", "\xF4\x8F\xBF\xBF"}) {
    EXPECT_TRUE(is_accepted(text)) << testing::PrintToString(text);
  }
  for (const char* text : {"\x80", "\xC1\xBF", "\xC2", "\xC2x", "\xE0\x9F\xBF", "\xED\xA0\x80",
                           "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80", "\xF8\x88\x80\x80\x80"}) {
    EXPECT_FALSE(is_accepted(text)) << testing::PrintToString(text);
  }
}

TEST(WireCompatibility, RejectsPlanSplitMidFieldAcrossOccurrences) {
  RandomGenerator rng(0);
  const std::string plan = EncodeDelimitedField(2, EncodeDelimitedField(2, ""));
  const std::string halves =
      EncodeDelimitedField(1, plan.substr(0, 2)) + EncodeDelimitedField(1, plan.substr(2));
  EXPECT_FALSE(ExpectSameAsProtobuf(NestInRequest(halves, 0), rng));
}

}  // namespace
}  // namespace sparseprep::test
