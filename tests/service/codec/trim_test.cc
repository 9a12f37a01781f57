#include "service/codec/table/trim.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "service/codec/table_encoder.h"
#include "sparseprep/error_location.h"
#include "tests/support/columns.h"
#include "tests/support/random_tables.h"
#include "tests/support/strict_allocator.h"
#include "tests/support/trim_comparison.h"

namespace sparseprep::test {
namespace {

constexpr int32_t kParentRowCount = 20'000;
constexpr int32_t kStringBytes = 40;

// Returns rows [first, first + count) of `table` as Arrow slices it: only offsets and lengths
// change.
Table SliceTable(Table table, int64_t first, int64_t count) {
  for (std::vector<ColumnChunk>& chunks : table.columns) {
    int64_t chunk_first = 0;
    for (ColumnChunk& chunk : chunks) {
      const int64_t begin = std::clamp<int64_t>(first - chunk_first, 0, chunk.length);
      const int64_t end = std::clamp<int64_t>(first + count - chunk_first, 0, chunk.length);
      chunk_first += std::exchange(chunk.length, end - begin);
      chunk.offset += begin;
    }
  }
  table.row_count = count;
  return table;
}

Table Trim(const Table& table) {
  StrictAllocator allocator;
  return TrimTable(table, allocator).value();
}

size_t CountEncodedBytes(const Table& table) { return EncodeTable(table).value().size(); }

// Returns 0, step, 2 * step, and so on.
std::vector<int32_t> MakeSequence(int32_t count, int32_t step) {
  std::vector<int32_t> sequence(count);
  for (int32_t index = 0; index < count; ++index) sequence[index] = index * step;
  return sequence;
}

std::vector<int32_t> MakeShuffledSequence(int32_t step) {
  std::vector<int32_t> sequence = MakeSequence(kParentRowCount, step);
  RandomGenerator(0).Shuffle(sequence);
  return sequence;
}

// Returns kParentRowCount distinct strings of kStringBytes bytes, of which every 8th is null.
ColumnChunk MakeStrings() {
  std::vector<std::string> strings(kParentRowCount);
  for (int32_t row = 0; row < kParentRowCount; ++row) {
    strings[row] = std::to_string(row);
    strings[row].resize(kStringBytes, 'x');
  }
  ColumnChunk chunk = MakeStringChunk(strings);
  chunk.buffers[0] = MakeBuffer(std::vector<char>(kParentRowCount / 8, 0x7F));
  return chunk;
}

// Returns views of the strings at `offsets` in MakeStrings(), split over 10 data buffers.
ColumnChunk MakeViews(const std::vector<int32_t>& offsets) {
  constexpr int32_t kBufferBytes = kParentRowCount * kStringBytes / 10;
  const ColumnChunk strings = MakeStrings();
  std::vector<int32_t> views;
  for (const int32_t offset : offsets) {
    int32_t prefix = 0;
    std::memcpy(&prefix, strings.buffers[2].data() + offset, sizeof(prefix));
    views.insert(views.end(), {kStringBytes, prefix, offset / kBufferBytes, offset % kBufferBytes});
  }
  ColumnChunk chunk{.format = "vu",
                    .length = kParentRowCount,
                    .buffers = {strings.buffers[0], MakeBuffer(views)}};
  for (int32_t index = 0; index < 10; ++index) {
    chunk.buffers.push_back(strings.buffers[2].Slice(index * kBufferBytes, kBufferBytes));
  }
  return chunk;
}

ColumnChunk MakeDictionary(const std::vector<int32_t>& indices, ColumnChunk entries) {
  ColumnChunk chunk = MakeNumberChunk("i", indices);
  chunk.dictionary = std::make_shared<ColumnChunk>(std::move(entries));
  return chunk;
}

ColumnChunk MakeRuns(ColumnChunk values) {
  std::vector<int32_t> run_ends(kParentRowCount);
  for (int32_t run = 0; run < kParentRowCount; ++run) run_ends[run] = 3 * (run + 1);
  return {.format = "+r",
          .length = kParentRowCount,
          .children = {MakeNumberChunk("i", run_ends), std::move(values)}};
}

// Returns a column of kParentRowCount rows in each layout, with at most one string in a row.
std::vector<std::pair<std::string, ColumnChunk>> MakeLayouts() {
  const ColumnChunk strings = MakeStrings();
  const std::vector<int32_t> offsets = MakeSequence(kParentRowCount + 1, 1);
  const std::vector<int32_t> shuffled = MakeShuffledSequence(1);
  const ColumnChunk shuffled_views = MakeViews(MakeShuffledSequence(kStringBytes));
  const ColumnChunk lists = MakeListChunk(offsets, strings);
  const ColumnChunk entries{.format = "+s",
                            .length = kParentRowCount,
                            .buffers = {Array<char>()},
                            .children = {strings, MakeNumberChunk("i", shuffled)}};
  ColumnChunk maps = MakeListChunk(offsets, entries);
  maps.format = "+m";
  return {
      {"strings", strings},
      {"fixed binary",
       {.format = "w:40",
        .length = kParentRowCount,
        .buffers = {Array<char>(), strings.buffers[2]}}},
      {"views", MakeViews(MakeSequence(kParentRowCount, kStringBytes))},
      {"shuffled views", shuffled_views},
      {"lists", lists},
      {"fixed lists",
       {.format = "+w:1",
        .length = kParentRowCount,
        .buffers = {Array<char>()},
        .children = {strings}}},
      {"shuffled list views",
       {.format = "+vl",
        .length = kParentRowCount,
        .buffers = {Array<char>(), MakeBuffer(shuffled),
                    MakeBuffer(std::vector(kParentRowCount, 1))},
        .children = {strings}}},
      {"maps", maps},
      {"runs", MakeRuns(strings)},
      {"dictionary", MakeDictionary(shuffled, strings)},
      {"dictionary of views", MakeDictionary(shuffled, shuffled_views)},
      {"dictionary of runs", MakeDictionary(shuffled, MakeRuns(strings))},
      {"lists of dictionary", MakeListChunk(offsets, MakeDictionary(shuffled, strings))},
  };
}

Request MakeTextRequest(const Table& table) {
  return {.plan = {.stages = {Extract{.features = {{.key = "a", .kind = feature::Text{}}}}}},
          .tables = {table}};
}

// Expects the engine to accept `table`, and to give the same result after trimming.
void ExpectSameText(const Table& table) {
  const TrimComparison comparison = CompareWithTrimmed(MakeTextRequest(table));
  EXPECT_EQ(comparison.original_status, absl::OkStatus());
  EXPECT_EQ(comparison.trimmed_status, absl::OkStatus());
  EXPECT_FALSE(comparison.results_differ);
}

TEST(TrimTable, SliceOfEveryLayoutSendsOnlyItsRows) {
  for (const auto& [layout, chunk] : MakeLayouts()) {
    for (const auto& [first, count] : {std::pair{0, 100}, {9'951, 100}, {19'999, 1}, {77, 0}}) {
      SCOPED_TRACE(testing::Message() << layout << ", " << count << " rows from " << first);
      const Table slice = SliceTable(MakeTable({{"a", chunk}}), first, count);
      EXPECT_LT(CountEncodedBytes(Trim(slice)), count * (kStringBytes + 24) + 150);
      ExpectSameText(slice);
    }
  }
}

TEST(TrimTable, WholeColumnsAreNotCopied) {
  for (const auto& [layout, chunk] : MakeLayouts()) {
    if (layout.ends_with("runs")) continue;  // Their last run is cut, so the run ends change.
    SCOPED_TRACE(layout);
    StrictAllocator allocator;
    const Table trimmed = TrimTable(MakeTable({{"a", chunk}}), allocator).value();
    EXPECT_EQ(allocator.counts().live_bytes, 0);
  }
}

TEST(TrimTable, SliceViewsItsStringsInPlace) {
  for (const ColumnChunk& chunk :
       {MakeStrings(), MakeViews(MakeSequence(kParentRowCount, kStringBytes))}) {
    const Table trimmed = Trim(SliceTable(MakeTable({{"a", chunk}}), 16, 100));
    EXPECT_TRUE(trimmed.columns[0][0].buffers[0].data() == chunk.buffers[0].data() + 2);
    EXPECT_TRUE(trimmed.columns[0][0].buffers[2].data() ==
                chunk.buffers[2].data() + 16 * kStringBytes);
  }
}

TEST(TrimTable, ChunksSendTheirSharedDictionaryOnce) {
  const ColumnChunk strings = MakeStrings();
  Table table{.names = {"a"}, .columns = {{}}};
  for (int index = 0; index < 10; ++index) {
    ColumnChunk chunk = MakeDictionary(MakeShuffledSequence(1), strings);
    if (index % 3 == 1) chunk.buffers[0] = strings.buffers[0];
    chunk.offset = index;
    chunk.length = kParentRowCount / 2 + index;
    table.row_count += chunk.length;
    table.columns[0].push_back(chunk);
  }
  EXPECT_LT(CountEncodedBytes(Trim(table)),
            CountEncodedBytes(MakeTable({{"a", strings}})) + 5 * table.row_count);
  ExpectSameText(table);
}

TEST(TrimTable, TypeThatNoFeatureTakesKeepsOnlyItsValidity) {
  const ColumnChunk strings = MakeStrings();
  const ColumnChunk timestamps{.format = "tsu:",
                               .length = kParentRowCount,
                               .buffers = {strings.buffers[0], strings.buffers[2]}};
  const ColumnChunk structs{.format = "+s",
                            .length = kParentRowCount,
                            .buffers = {strings.buffers[0]},
                            .children = {strings}};
  for (const ColumnChunk& chunk : {timestamps, structs}) {
    const Table table = MakeTable({{"a", chunk}});
    EXPECT_LT(CountEncodedBytes(Trim(table)), kParentRowCount / 8 + 50);
    ExpectSameText(SliceTable(table, 7, 1));  // The row is null.
    const TrimComparison comparison = CompareWithTrimmed(MakeTextRequest(table));
    EXPECT_TRUE(absl::IsInvalidArgument(comparison.original_status));
    EXPECT_EQ(comparison.trimmed_status, comparison.original_status);
  }
}

TEST(TrimTable, InvalidIndexOrViewStaysInvalid) {
  std::vector<int32_t> indices = MakeShuffledSequence(1);
  indices[3] = kParentRowCount;
  ColumnChunk views = MakeViews(MakeShuffledSequence(kStringBytes));
  std::vector<char> view_bytes(views.buffers[1].begin(), views.buffers[1].end());
  view_bytes[3 * 16 + 8] = 10;  // The buffer index of row 3.
  views.buffers[1] = MakeBuffer(view_bytes);
  for (const ColumnChunk& chunk : {MakeDictionary(indices, MakeStrings()), views}) {
    const TrimComparison comparison =
        CompareWithTrimmed(MakeTextRequest(SliceTable(MakeTable({{"a", chunk}}), 1, 50)));
    EXPECT_TRUE(absl::IsInvalidArgument(comparison.trimmed_status));
    EXPECT_EQ(GetErrorLocation(comparison.trimmed_status).key, "a");
  }
}

TEST(TrimTable, RandomSlicesGiveTheSameResults) {
  int accepted_count = 0;
  for (int seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomGenerator rng(seed);
    Request request = GenerateTableRequest(
        rng, {.max_batches = 2, .max_keys = 3, .max_samples = 200, .max_ids = 500});
    for (Table& table : request.tables) {
      const int64_t count = rng.LogUniform(table.row_count + 1) - 1;
      table = SliceTable(table, rng.UniformBetween(0, table.row_count - count), count);
    }
    const TrimComparison comparison = CompareWithTrimmed(request);
    EXPECT_EQ(comparison.trimmed_status.code(), comparison.original_status.code())
        << comparison.original_status << ", " << comparison.trimmed_status;
    EXPECT_FALSE(comparison.results_differ);
    accepted_count += comparison.original_status.ok();
  }
  EXPECT_GT(accepted_count, 200);
}

TEST(TrimTable, CorruptTablesAreRejectedOrGiveTheSameResults) {
  int rejected_count = 0;
  for (int seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomGenerator rng(seed);
    Request request = GenerateTableRequest(rng, {.max_keys = 2, .max_samples = 20, .max_ids = 60});
    CorruptTable(rng, request.tables[0]);
    const TrimComparison comparison = CompareWithTrimmed(request);
    EXPECT_FALSE(comparison.results_differ);
    rejected_count += !comparison.trimmed_status.ok();
  }
  EXPECT_GT(rejected_count, 150);
}

TEST(TrimTable, InconsistentChunkErrorsNameTheColumnAndCause) {
  const auto change = [](ColumnChunk chunk, auto member, auto value) {
    chunk.*member = value;
    return chunk;
  };
  const ColumnChunk ids = MakeNumberChunk<int64_t>("l", {1, 2});
  const std::vector<std::pair<ColumnChunk, std::string>> invalid_cases = {
      {change(ids, &ColumnChunk::offset, 1), "a buffer of 16 bytes is too small for 3 elements"},
      {change(ids, &ColumnChunk::offset, INT64_MAX),
       "an array has length 2 and offset 9223372036854775807; expected a valid range"},
      {change(ids, &ColumnChunk::format, "u"),
       "an array of format \"u\" has 2 buffers and 0 children; expected 3 and 0"},
      {MakeListChunk({0, 3}, ids), "a child array has length 2; expected at least 3"},
      {MakeListChunk({2, 1}, ids),
       "offsets 0 and 1 are 2 and 1; expected offsets that are ascending and not negative"},
      {change(MakeListChunk({0, 1}, ids), &ColumnChunk::length, 2),
       "a buffer of 8 bytes is too small for the offsets of 2 elements"},
      {change(MakeDictionary({0}, ids), &ColumnChunk::format, "f"),
       "dictionary indices have format \"f\"; expected integers"},
      {{.format = "+r", .length = 3, .children = {ids, ids}},
       "run ends are not ascending, or do not reach 3"},
  };
  StrictAllocator allocator;
  for (const auto& [chunk, message] : invalid_cases) {
    const absl::Status status = TrimTable(MakeTable({{"a", chunk}}), allocator).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status));
    EXPECT_EQ(status.message(), "column \"a\": " + message);
  }
}

TEST(SelectColumns, KeepsTheListedColumnsThatExistAndTheRowCount) {
  const Table table = MakeTable({{"a", MakeNumberChunk<int64_t>("l", {1})},
                                 {"b", MakeStringChunk({"x"})},
                                 {"c", MakeNumberChunk<float>("f", {1})}});
  const Table selected = SelectColumns(table, std::vector<std::string>{"c", "missing", "a"});
  EXPECT_EQ(selected.names, Keys({"a", "c"}));
  EXPECT_EQ(selected.columns.at(1).at(0).format, "f");
  EXPECT_EQ(SelectColumns(table, {}).row_count, 1);
}

TEST(CopyBuffers, ReleasesTheOriginalMemory) {
  Table table =
      MakeTable({{"a", MakeListChunk({0, 1}, MakeDictionary({0}, MakeStringChunk({"x"})))}});
  const std::weak_ptr<const void> owner =
      table.columns[0][0].children[0].dictionary->buffers[2].owner();
  table = Trim(table);
  EXPECT_FALSE(owner.expired());
  StrictAllocator allocator;
  CopyBuffers(table, allocator);
  EXPECT_TRUE(owner.expired());
  EXPECT_EQ(table.columns[0][0].children[0].dictionary->buffers[2][0], 'x');
}

}  // namespace
}  // namespace sparseprep::test
