// Tests the string layouts and sizes that have fast paths, and the inputs that nearly qualify.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/columns.h"
#include "tests/support/compare.h"
#include "tests/support/reference.h"

namespace sparseprep::test {
namespace {

using StringList = std::vector<std::string>;

// The 32-bit fields of a view.
enum ViewField { kViewSize = 0, kViewPrefix = 1, kViewBuffer = 2, kViewOffset = 3 };

// Returns `count` distinct strings of hexadecimal digits, which cycle through the given sizes.
StringList MakeDigitStrings(size_t count, size_t min_size, size_t max_size) {
  StringList strings(count);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t bits = (i + 1) * 0x9E3779B97F4A7C15;
    for (size_t digit = 0; digit < min_size + i % (max_size - min_size + 1); ++digit) {
      strings[i] += "0123456789abcDEF"[bits >> (4 * (digit % 16)) & 15];
    }
  }
  return strings;
}

// Returns the fields of the views that a builder would make for `strings`.
std::vector<uint32_t> BuildViews(const StringList& strings, std::vector<char>& bytes) {
  std::vector<uint32_t> fields(4 * strings.size());
  uint32_t* view = fields.data();
  for (const std::string& text : strings) {
    view[kViewSize] = text.size();
    std::memcpy(view + kViewPrefix, text.data(), std::min<size_t>(text.size(), 12));
    if (text.size() > 12) {
      view[kViewBuffer] = 0;
      view[kViewOffset] = bytes.size();
      bytes.append_range(text);
    }
    view += 4;
  }
  return fields;
}

ColumnChunk MakeViewChunk(const std::vector<uint32_t>& fields, const std::vector<char>& bytes) {
  return {.format = "vu",
          .length = std::ssize(fields) / 4,
          .buffers = {Array<char>(), MakeBuffer(fields), MakeBuffer(bytes)}};
}

std::vector<ColumnChunk> EncodeInEachLayout(const StringList& strings) {
  std::vector<int64_t> wide_offsets = {0};
  for (const std::string& text : strings) wide_offsets.push_back(wide_offsets.back() + text.size());
  ColumnChunk large = MakeStringChunk(strings);
  large.format = "U";
  large.buffers[1] = MakeBuffer(wide_offsets);
  std::vector<char> bytes;
  const std::vector<uint32_t> fields = BuildViews(strings, bytes);
  return {MakeStringChunk(strings), large, MakeViewChunk(fields, bytes)};
}

// `chunk` encodes `strings`.
Request MakeStringRequest(const Feature::Kind& kind, const ColumnChunk& chunk,
                          const StringList& strings) {
  LogicalColumn column{.name = "x", .type = {ValueType::Kind::kString}};
  for (const std::string& text : strings) column.cells.push_back({.values = {text}});
  return {.plan = {.stages = {Extract{{{"x", kind}}}}},
          .tables = {MakeTable({{"x", chunk}})},
          .logical_tables = {{.columns = {column}, .row_count = chunk.length}}};
}

std::string CompareChunk(const Feature::Kind& kind, const ColumnChunk& chunk,
                         const StringList& strings) {
  const Request request = MakeStringRequest(kind, chunk, strings);
  return FindDifferenceOnAnyEngine(request, RunReference(request));
}

void ExpectEachLayoutMatches(const Feature::Kind& kind, const StringList& strings) {
  for (const ColumnChunk& chunk : EncodeInEachLayout(strings)) {
    EXPECT_EQ(CompareChunk(kind, chunk, strings), "") << chunk.format << ", " << chunk.length;
  }
}

TEST(StringLayoutTest, MediumTextMatchesAtTheEdgesOfVectorsBatchesAndTiles) {
  for (const size_t count : {3, 4, 8, 9, 33, 64, 65, 75, 1031}) {
    ExpectEachLayoutMatches(feature::Text{}, MakeDigitStrings(count, 9, 16));
    ExpectEachLayoutMatches(feature::Text{}, MakeDigitStrings(count, 13, 16));
  }
}

TEST(StringLayoutTest, OneStringOfAnotherSizeLeavesTheFastPath) {
  for (const size_t size : {0, 8, 12, 17}) {
    for (const size_t index : {0, 20, 38}) {
      StringList strings = MakeDigitStrings(39, 13, 16);
      strings[index].resize(size, 'z');
      ExpectEachLayoutMatches(feature::Text{}, strings);
    }
  }
}

TEST(StringLayoutTest, EightBytesOfHexMayHaveAPrefixOrAnInvalidDigit) {
  StringList strings = MakeDigitStrings(70, 8, 8);
  for (const char* text : {"00c0ffee", "0xc0ffee", "00c0ffeg"}) {
    strings[41] = text;
    ExpectEachLayoutMatches(feature::Hex{}, strings);
  }
}

TEST(StringLayoutTest, ViewsMayLeaveTheOrderOrTheBufferOfABuilder) {
  StringList strings = MakeDigitStrings(40, 14, 14);
  std::vector<char> bytes;
  std::vector<uint32_t> fields = BuildViews(strings, bytes);

  fields[4 * 30 + kViewBuffer] = 1;
  ColumnChunk two_buffers = MakeViewChunk(fields, bytes);
  two_buffers.buffers.push_back(MakeBuffer(std::vector<char>(bytes.size(), 'z')));
  StringList replaced = strings;
  replaced[30].assign(14, 'z');
  EXPECT_EQ(CompareChunk(feature::Text{}, two_buffers, replaced), "");

  std::copy_n(&fields[4 * 5], 4, &fields[4 * 30]);
  strings[30] = strings[5];
  EXPECT_EQ(CompareChunk(feature::Text{}, MakeViewChunk(fields, bytes), strings), "");
}

TEST(StringLayoutTest, AnInlineStringMayResembleTheNextOffset) {
  StringList strings = MakeDigitStrings(20, 14, 14);
  std::vector<char> bytes;
  std::vector<uint32_t> fields = BuildViews(strings, bytes);
  uint32_t* last_view = &fields[4 * 19];
  last_view[kViewSize] = 12;
  strings.back().assign(reinterpret_cast<const char*>(last_view + kViewPrefix), 12);
  EXPECT_EQ(CompareChunk(feature::Text{}, MakeViewChunk(fields, bytes), strings), "");
}

TEST(StringLayoutTest, RejectsOffsetsThatWrapAround) {
  const StringList strings = MakeDigitStrings(20, 10, 10);
  const auto expect_rejected = [&]<class Offset>(const char* format, Offset first, Offset jump) {
    std::vector<Offset> offsets(strings.size() + 1);
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = first + 10 * i + (i == 9 ? jump : 0);
    ColumnChunk chunk = MakeStringChunk(strings);
    chunk.format = format;
    chunk.buffers[1] = MakeBuffer(offsets);
    const absl::Status status =
        CompileAndRun(Engine(), MakeStringRequest(feature::Text{}, chunk, strings)).status();
    EXPECT_TRUE(std::string(status.message()).contains("malformed")) << format << ": " << status;
  };
  expect_rejected("u", std::numeric_limits<uint32_t>::max() - 29, uint32_t{0});
  expect_rejected("U", std::numeric_limits<uint64_t>::max() - 29, uint64_t{0});
  expect_rejected("U", uint64_t{0}, uint64_t{1} << 32);
}

TEST(StringVocabularyTest, DistinguishesTokensThatDifferInOneByteOrInSize) {
  feature::Vocabulary vocabulary{StringList()};
  StringList strings;
  for (size_t size = 1; size <= 20; ++size) {
    for (size_t index = 0; index <= size; ++index) {
      std::string& text = strings.emplace_back(size, 'a');
      if (index < size) text[index] = 'b';
      if (index % 3 != 0) std::get<StringList>(vocabulary.tokens).push_back(text);
    }
  }
  ExpectEachLayoutMatches(vocabulary, strings);
}

TEST(SeparatorTest, ADictionaryEntryIsReadOnce) {
  // Reading the entry for each row would exceed the budget of text, which is 4 MiB.
  constexpr size_t kRowCount = 2000;
  const StringList entries = {std::string(4096, 'a') + "||b", "", "c|d"};
  std::vector<int8_t> indices(kRowCount);
  StringList strings;
  for (size_t row = 0; row < kRowCount; ++row) {
    indices[row] = static_cast<int8_t>(row % 5 < 3 ? 0 : row % 5 - 2);
    strings.push_back(entries[indices[row]]);
  }
  ColumnChunk chunk = MakeNumberChunk("c", indices);
  chunk.dictionary = std::make_shared<ColumnChunk>(MakeStringChunk(entries));
  const Request request = MakeStringRequest(feature::Text{"|"}, chunk, strings);
  EXPECT_EQ(FindDifference(CompileAndRun(Engine({.max_output_bytes = 1 << 20}), request),
                           RunReference(request)),
            "");
}

}  // namespace
}  // namespace sparseprep::test
