// Tests the errors of `extract`: invalid options, values that a feature cannot take, and limits.

#include <gtest/gtest.h>

#include <chrono>
#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "sparseprep/error_location.h"
#include "tests/core/requests.h"
#include "tests/core/resource_checks.h"
#include "tests/support/columns.h"
#include "tests/support/compare.h"

namespace sparseprep::test {
namespace {

using feature::Buckets;
using feature::Cross;
using feature::Hex;
using feature::Text;
using feature::Vocabulary;
using Int32s = std::vector<int32_t>;
using Int64s = std::vector<int64_t>;
using Strings = std::vector<std::string>;

ColumnChunk MakeIds(const Int64s& ids) { return MakeNumberChunk("l", ids); }
ColumnChunk MakeDoubles(const std::vector<double>& numbers) {
  return MakeNumberChunk("g", numbers);
}

// Bit i of `validity` is 0 if element i is null.
ColumnChunk SetValidity(ColumnChunk chunk, char validity) {
  chunk.buffers[0] = {validity};
  return chunk;
}

ColumnChunk MakeMap(const Int32s& offsets, ColumnChunk keys, ColumnChunk values) {
  const ColumnChunk entries{.format = "+s",
                            .length = keys.length,
                            .buffers = {Array<char>()},
                            .children = {keys, values}};
  ColumnChunk map = MakeListChunk(offsets, entries);
  map.format = "+m";
  return map;
}

// Returns a request that reads one column, "x".
Request MakeColumnRequest(Feature::Kind kind, const ColumnChunk& chunk) {
  return {.plan = {.stages = {Extract{{{"x", std::move(kind)}}}}},
          .tables = {MakeTable({{"x", chunk}})}};
}

// Returns a request for a table with the integer columns "a" and "b".
Request MakePairRequest(std::vector<Stage> stages) {
  return {.plan = {.stages = std::move(stages)},
          .tables = {MakeTable({{"a", MakeIds({1, 2})}, {"b", MakeIds({3, 4})}})}};
}

absl::Status GetStatus(const Request& request) { return CompileAndRun(Engine(), request).status(); }

testing::AssertionResult IsRejected(const Request& request, const Strings& substrings) {
  const absl::Status status = GetStatus(request);
  if (!absl::IsInvalidArgument(status)) return testing::AssertionFailure() << "got " << status;
  for (const std::string& substring : substrings) {
    if (std::string(status.message()).contains(substring)) continue;
    return testing::AssertionFailure() << status << " does not contain " << substring;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult IsOptionRejected(const Extract& extract, Strings substrings) {
  substrings.emplace_back("stage 0 (extract): ");
  return IsRejected(MakePairRequest({extract}), substrings);
}

TEST(ExtractOptionsTest, OnlyExtractTakesTablesAndItComesFirst) {
  EXPECT_TRUE(IsRejected(MakePairRequest({}), {"extract"}));
  EXPECT_TRUE(IsRejected(MakeRequest({Extract{}}, {MakeUniformBatch(1, 1)}), {"extract", "table"}));
  EXPECT_TRUE(IsRejected(MakePairRequest({Merge{}, Extract{}}), {"stage 1 (extract)", "first"}));
  EXPECT_TRUE(IsRejected(MakePairRequest({Extract{}, Expand{}, Merge{}}), {"stage 2 (merge)"}));
}

TEST(ExtractOptionsTest, KeysAreDistinctAndWeightsNameThem) {
  EXPECT_TRUE(IsOptionRejected({{{"a"}, {"a"}}}, {"\"a\"", "twice"}));
  EXPECT_TRUE(IsOptionRejected({{{"a"}}, {{"c", "b"}}}, {"weights", "\"c\""}));
}

TEST(ExtractOptionsTest, BoundariesAscendAndTokensAreDistinct) {
  EXPECT_TRUE(IsOptionRejected({{{"a", Buckets{{1, 3, 2}}}}}, {"\"a\"", "boundaries"}));
  EXPECT_TRUE(IsOptionRejected({{{"a", Buckets{{1, NAN}}}}}, {"\"a\"", "NaN"}));
  EXPECT_TRUE(IsOptionRejected({{{"a", Vocabulary{Strings{"m", "f", "m"}}}}}, {"\"m\" twice"}));
  EXPECT_TRUE(IsOptionRejected({{{"a", Vocabulary{Int64s{7, 8, 7}}}}}, {"7 twice"}));
  EXPECT_TRUE(IsOptionRejected({{{"a", Vocabulary{Strings{"m", ""}}}}}, {"empty string"}));
}

TEST(ExtractOptionsTest, CrossHasTwoTo32InputsAndNoCycle) {
  const auto make_cross = [](size_t count, const char* key) {
    return Cross{std::vector(count, Feature{key})};
  };
  EXPECT_TRUE(IsOptionRejected({{{"c", make_cross(1, "a")}}}, {"\"c\"", "input"}));
  EXPECT_TRUE(IsOptionRejected({{{"c", make_cross(33, "a")}}}, {"\"c\"", "32"}));
  EXPECT_TRUE(IsOptionRejected({{{"c", make_cross(11, "a")}, {"d", make_cross(3, "c")}}}, {"32"}));
  EXPECT_TRUE(
      IsOptionRejected({{{"c", make_cross(2, "d")}, {"d", make_cross(2, "c")}}}, {"\"c\""}));
  EXPECT_EQ(GetStatus(MakePairRequest({Extract{{{"a", make_cross(32, "a")}}}})), absl::OkStatus());
}

TEST(InvalidTableTest, SeveralTablesNeedMergeAndTheSameColumns) {
  Request request = MakePairRequest({Extract{}});
  request.tables.push_back(MakeTable({{"b", MakeIds({5})}}));
  EXPECT_TRUE(IsRejected(request, {"merge"}));
  request.plan.stages.emplace_back(Merge{});
  EXPECT_TRUE(IsRejected(request, {"table 1", "column \"a\""}));
  std::swap(request.tables[0], request.tables[1]);
  EXPECT_TRUE(IsRejected(request, {"table 1", "column \"a\""}));
  request.plan.stages[0] = Extract{{{"b"}}};
  EXPECT_EQ(GetStatus(request), absl::OkStatus());
}

TEST(InvalidTableTest, ChunksHaveOneTypeAndTheTableRowCount) {
  Request request = MakeColumnRequest({}, MakeIds({1}));
  request.tables[0].columns[0].push_back(MakeIds({2}));
  EXPECT_TRUE(IsRejected(request, {"column \"x\"", "2 rows"}));
  request.tables[0].row_count = 2;
  request.tables[0].columns[0][1] = MakeDoubles({2});
  EXPECT_TRUE(IsRejected(request, {"column \"x\"", "type"}));
}

TEST(InvalidValueTest, ErrorHasTheTableColumnRowAndValue) {
  const Request request{.plan = {.stages = {Extract{{{"key", Hex{}, "site"}}}, Merge{}}},
                        .tables = {MakeTable({{"site", MakeStringChunk({"ff"})}}),
                                   MakeTable({{"site", MakeStringChunk({"1", "2", "z\nz"})}})}};
  EXPECT_TRUE(IsRejected(request, {"table 1, column \"site\", row 2: ", "\"z\\nz\""}));
  EXPECT_EQ(GetErrorLocation(GetStatus(request)), (ErrorLocation{1, "site", 2}));
}

TEST(InvalidValueTest, ValueThatTruncateDiscardsIsStillRejected) {
  Request request = MakeColumnRequest({}, MakeListChunk({0, 2}, MakeDoubles({1, 2.5})));
  request.plan.stages.emplace_back(Truncate{.limit = 1});
  EXPECT_TRUE(IsRejected(request, {"row 0: 2.5 "}));
}

TEST(InvalidValueTest, AdviceIsForTheTableLibrary) {
  Request request = MakeColumnRequest(Text{}, MakeIds({9929967}));
  for (const auto& [library, advice] : {std::pair{TableLibrary::kPyarrow, "pyarrow.csv"},
                                        std::pair{TableLibrary::kPandas, "pandas.read_csv"},
                                        std::pair{TableLibrary::kPolars, "polars.read_csv"}}) {
    request.tables[0].library = library;
    EXPECT_TRUE(IsRejected(request, {"9929967", "int64", advice}));
  }
}

TEST(InvalidValueTest, UnsupportedTypeIsAcceptedOnlyIfAllNull) {
  const ColumnChunk structs{
      .format = "+s", .length = 2, .buffers = {Array<char>()}, .children = {MakeIds({1, 2})}};
  for (const ColumnChunk& chunk :
       {MakeNumberChunk("tsn:", Int64s{1, 2}), MakeStringChunk({"1", "2"}), structs,
        MakeListChunk({0, 1, 2}, MakeListChunk({0, 1, 2}, MakeIds({1, 2})))}) {
    EXPECT_TRUE(IsRejected(MakeColumnRequest({}, SetValidity(chunk, 0b10)), {"\"x\", row 1: "}));
    EXPECT_EQ(GetStatus(MakeColumnRequest({}, SetValidity(chunk, 0))), absl::OkStatus());
  }
}

TEST(InvalidValueTest, WeightOfAPresentIdIsAFloat32) {
  const auto make_request = [](const ColumnChunk& weights) {
    return Request{
        .plan = {.stages = {Extract{.weights = {{"x", "w"}}}}},
        .tables = {MakeTable({{"x", SetValidity(MakeIds({1, 2}), 0b10)}, {"w", weights}})}};
  };
  const std::string location = "column \"w\", row 1: ";
  EXPECT_TRUE(IsRejected(make_request(SetValidity(MakeDoubles({1, 1}), 0)), {location, "null"}));
  EXPECT_TRUE(IsRejected(make_request(MakeDoubles({NAN, NAN})), {location, "NaN"}));
  EXPECT_TRUE(IsRejected(make_request(MakeDoubles({1e39, 1e39})), {location, "float32"}));
  EXPECT_TRUE(IsRejected(make_request(MakeStringChunk({"", "1"})), {location, "string"}));
  EXPECT_TRUE(IsRejected(make_request(MakeListChunk({0, 1, 3}, MakeDoubles({1, 1, 1}))),
                         {"row 1: ", "\"w\"", "\"x\""}));
}

TEST(InvalidValueTest, MapTakesNoSeparatorAndNoWeightsColumn) {
  const ColumnChunk map = MakeMap({0, 1}, MakeStringChunk({"a|b"}), MakeDoubles({1}));
  EXPECT_TRUE(IsRejected(MakeColumnRequest(Text{"|"}, map), {"\"x\"", "map", "separator"}));
  EXPECT_TRUE(IsRejected({.plan = {.stages = {Extract{{{"x", Text{}}}, {{"x", "w"}}}}},
                          .tables = {MakeTable({{"x", map}, {"w", MakeDoubles({1})}})}},
                         {"\"x\"", "map", "weights"}));
}

TEST(InvalidValueTest, AlignedColumnsHaveEqualLengthsIncludingNulls) {
  const ColumnChunk items = MakeListChunk({0, 1, 3}, SetValidity(MakeIds({1, 2, 3}), 0b011));
  const ColumnChunk times = MakeListChunk({0, 1, 2}, MakeIds({10, 20}));
  EXPECT_TRUE(IsRejected({.plan = {.stages = {Extract{}}, .aligned = {{"item", "time"}}},
                          .tables = {MakeTable({{"item", items}, {"time", times}})}},
                         {"table 0", "row 1: ", "\"item\"", "\"time\""}));
}

TEST(TableDeadlineTest, ExpiredDeadlineStopsTheRun) {
  const RunOptions options{.deadline = std::chrono::steady_clock::now() - std::chrono::seconds(1)};
  const absl::Status status =
      CompileAndRun(Engine(), MakePairRequest({Extract{}}), options).status();
  EXPECT_TRUE(absl::IsDeadlineExceeded(status)) << status;
}

// Repeats the only element of `value`.
ColumnChunk MakeRun(const ColumnChunk& value, int64_t length) {
  return {.format = "+r", .length = length, .children = {MakeIds({length}), value}};
}

ColumnChunk MakeSingleList(const ColumnChunk& elements) {
  return {.format = "+L",
          .length = 1,
          .buffers = {Array<char>(), MakeBuffer(Int64s{0, elements.length})},
          .children = {elements}};
}

// Returns `row_count` dictionary indices that all refer to the only element of `value`.
ColumnChunk MakeRepeatedEntry(const ColumnChunk& value, size_t row_count) {
  ColumnChunk indices = MakeNumberChunk("c", std::vector<int8_t>(row_count));
  indices.dictionary = std::make_shared<ColumnChunk>(value);
  return indices;
}

TEST(TableLimitTest, RejectsBillionsOfRowsThatHaveNoBuffers) {
  for (const int64_t count : {int64_t{1} << 29, (int64_t{1} << 31) - 1}) {
    ExpectRejectedBeforeAllocating(MakeColumnRequest({}, {.format = "n", .length = count}));
    ExpectRejectedBeforeAllocating(MakeColumnRequest({}, MakeRun(MakeIds({1}), count)));
  }
}

TEST(TableLimitTest, RejectsAListOfBillionsOfElementsThatHaveNoBuffers) {
  for (const int64_t count : {int64_t{1} << 30, int64_t{1} << 32, int64_t{1} << 40}) {
    for (const ColumnChunk& elements :
         {{.format = "n", .length = count}, MakeRun(MakeIds({1}), count)}) {
      ExpectRejectedBeforeAllocating(MakeColumnRequest({}, MakeSingleList(elements)));
    }
  }
}

TEST(TableLimitTest, RejectsALongListThatEveryRowRepeats) {
  constexpr int32_t kCount = 1 << 16;
  const ColumnChunk ids = MakeIds(Int64s(kCount));
  const ColumnChunk views{
      .format = "+vl",
      .length = kCount,
      .buffers = {Array<char>(), MakeBuffer(Int32s(kCount)), MakeBuffer(Int32s(kCount, kCount))},
      .children = {ids}};
  for (const ColumnChunk& chunk : {views, MakeRun(MakeSingleList(ids), kCount),
                                   MakeRepeatedEntry(MakeSingleList(ids), kCount)}) {
    ExpectRejectedBeforeAllocating(MakeColumnRequest({}, chunk));
  }
}

TEST(TableLimitTest, RejectsALongStringThatEveryViewRepeats) {
  constexpr int32_t kBytes = 1 << 20;
  Int32s views(4 << 12);
  for (size_t index = 0; index < views.size(); index += 4) views[index] = kBytes;
  const ColumnChunk chunk{
      .format = "vu",
      .length = std::ssize(views) / 4,
      .buffers = {Array<char>(), MakeBuffer(views), MakeBuffer(std::vector<char>(kBytes))}};
  for (const char* separator : {"", "|"}) {
    ExpectRejectedBeforeAllocating(MakeColumnRequest(Text{separator}, chunk), 1 << 20);
  }
}

TEST(TableLimitTest, RejectsManyTokensThatEveryRowRepeats) {
  const ColumnChunk tokens = MakeStringChunk({std::string(1 << 15, '|')});
  for (const ColumnChunk& chunk : {MakeRun(tokens, 1 << 15), MakeRepeatedEntry(tokens, 1 << 15)}) {
    ExpectRejectedBeforeAllocating(MakeColumnRequest(Text{"|"}, chunk), 1 << 18);
  }
}

TEST(TableLimitTest, RejectsALargeCrossBeforeBuildingIt) {
  // The product of four or more inputs overflows 64 bits to 0.
  const ColumnChunk chunk = MakeSingleList(MakeIds(Int64s(1 << 16)));
  for (const size_t input_count : {2, 4, 32}) {
    Request request = MakeColumnRequest(Cross{std::vector(input_count, Feature{"x"})}, chunk);
    ExpectRejectedBeforeAllocating(request);
    request.plan.stages.emplace_back(Truncate{.limit = 1});
    ExpectRejectedBeforeAllocating(request);
  }
}

TEST(TableLimitTest, CrossLimitIsEightBytesForEachCombination) {
  Request request = MakeColumnRequest(Cross{{{"x"}, {"x"}}}, MakeSingleList(MakeIds(Int64s(100))));
  request.plan.stages.emplace_back(Truncate{.limit = 1});
  const auto get_status = [&](int64_t limit) {
    return CompileAndRun(Engine({.max_output_bytes = limit}), request).status();
  };
  EXPECT_EQ(get_status(80'000), absl::OkStatus());
  EXPECT_TRUE(absl::IsResourceExhausted(get_status(79'999)));
}

}  // namespace
}  // namespace sparseprep::test
