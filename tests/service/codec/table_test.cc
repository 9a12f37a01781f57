// Tests the encoder and the decoder of tables. wire_compatibility_test.cc compares the decoder with
// protobuf's parser.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "gtest/gtest.h"
#include "service/codec/key_lists.h"
#include "service/codec/plan_decoder.h"
#include "service/codec/plan_encoder.h"
#include "service/codec/request.h"
#include "service/codec/request_encoder.h"
#include "service/codec/table/trim.h"
#include "service/codec/table_encoder.h"
#include "service/shared_memory/request_memory.h"
#include "sparseprep/error_location.h"
#include "tests/service/messages.h"
#include "tests/support/columns.h"
#include "tests/support/compare.h"
#include "tests/support/random_tables.h"
#include "tests/support/segments.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

absl::StatusOr<Request> DecodeTableRequest(const Rope& request, SharedInput* shared = nullptr,
                                           const RequestLimits& limits = {}) {
  StrictAllocator allocator;
  SP_ASSIGN_OR_RETURN(const RequestHeader header, ReadRequestHeader(request, limits));
  SP_ASSIGN_OR_RETURN(Plan plan, DecodePlan(header.source.plan_fields));
  SP_ASSIGN_OR_RETURN(const Keys names, ParseKeys(header.source.key_fields));
  SP_ASSIGN_OR_RETURN(std::vector<Table> tables, DecodeTables(header, names, allocator, shared));
  return Request{.plan = std::move(plan), .tables = std::move(tables)};
}

absl::StatusOr<Request> DecodeText(const std::string& text, const RequestLimits& limits = {}) {
  return DecodeTableRequest(SerializeRequest(ParseRequest(text)), nullptr, limits);
}

Table MakeIdTable(size_t row_count) {
  return MakeTable({{"a", MakeNumberChunk("l", std::vector<int64_t>(row_count, 7))}});
}

const Array<char>& GetValues(const Table& table) { return table.columns[0][0].buffers[1]; }

TEST(TableCodec, RandomRequestsMatchTheReferenceAfterARoundTrip) {
  const Engine engine({.threads = 1});
  const auto segment = MakeSegment(std::string(1 << 20, '\0'));
  StrictAllocator allocator;
  uint64_t shared_bytes = 0;
  int compared_count = 0;
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    RandomGenerator rng(seed);
    Request request = GenerateTableRequest(
        rng, {.max_batches = 3, .max_keys = 4, .max_samples = 40, .max_ids = 200});
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << DescribeRequest(request));
    // A protobuf string cannot hold a token or separator that is not UTF-8.
    if (!v1::Plan().ParseFromString(Flatten({EncodePlan(request.plan)}))) continue;
    ++compared_count;
    if (seed % 3 != 0) {
      for (Table& table : request.tables) table = TrimTable(table, allocator).value();
    }
    SharedOutput output(segment, allocator);
    const RequestSegments segments{.input = output};
    const Rope encoded = EncodeRequest({.plan = EncodePlan(request.plan), .tables = request.tables},
                                       allocator, seed % 2 == 0 ? &segments : nullptr)
                             .value();
    SharedInput input(segment, UINT64_MAX);
    const absl::StatusOr<Request> decoded = DecodeTableRequest(
        SplitIntoChunks(Flatten(encoded), [&] { return rng.LogUniform(2000); }), &input);
    ASSERT_EQ(decoded.status(), absl::OkStatus());
    EXPECT_EQ(FindDifference(CompileAndRun(engine, *decoded), RunReference(request)), "");
    shared_bytes += input.bytes_viewed();
  }
  EXPECT_GT(compared_count, 150);
  EXPECT_GT(shared_bytes, 0);
}

TEST(TableCodec, LargeInlineBufferIsNeverCopiedAndStaysAlive) {
  StrictAllocator allocator;
  std::vector<Table> tables = {MakeIdTable(1000)};
  const char* const values = GetValues(tables[0]).data();
  const std::weak_ptr<const void> owner = GetValues(tables[0]).owner();
  tables[0] = TrimTable(tables[0], allocator).value();
  Rope encoded = EncodeRequest({.tables = tables}, allocator).value();
  tables = DecodeTableRequest(encoded)->tables;
  encoded.clear();

  EXPECT_TRUE(GetValues(tables[0]).data() == values);
  EXPECT_EQ(allocator.counts().bytes_requested, 0);
  EXPECT_FALSE(owner.expired());
  tables.clear();
  EXPECT_TRUE(owner.expired());
}

TEST(TableCodec, SharedBuffersAreViewedInTheSegmentAndCountTowardItsLimit) {
  StrictAllocator allocator;
  const auto segment = MakeSegment(std::string(4096, '\0'));
  SharedOutput output(segment, allocator);
  const RequestSegments segments{.input = output};
  // The second table does not fit in the segment, and the third one's buffer is too small for it.
  const std::vector<Table> tables = {MakeIdTable(100), MakeIdTable(500), MakeIdTable(7)};
  const Rope encoded = EncodeRequest({.tables = tables}, allocator, &segments).value();
  EXPECT_EQ(output.bytes_used(), 832);
  EXPECT_EQ(CountSharedBytes(tables[0]), 832);

  SharedInput input(segment, 800);
  const std::vector<Table> decoded = DecodeTableRequest(encoded, &input)->tables;
  EXPECT_EQ(output.FindOffset(GetValues(decoded[0]).data()), 0);
  for (size_t index = 0; index < tables.size(); ++index) {
    EXPECT_TRUE(std::ranges::equal(GetValues(decoded[index]), GetValues(tables[index])));
  }
  SharedInput limited_input(segment, 799);
  EXPECT_TRUE(IsSharedTensorsTooLargeError(DecodeTableRequest(encoded, &limited_input).status()));
}

TEST(TableCodec, BuffersThatDoNotFitInTheSharedBlockAreInline) {
  const ColumnChunk chunk = MakeIdTable(10).columns[0][0];
  Table table = MakeTable({{"a", chunk}, {"b", chunk}});
  table.library = TableLibrary::kPolars;
  std::string block(200, '\0');
  v1::Table message;
  ASSERT_TRUE(message.ParseFromString(
      Flatten(EncodeTable(table, {.bytes = block, .offset = 640}).value().Finish().value())));
  const std::string bytes = ToRawBytes(std::vector<int64_t>(10, 7));
  EXPECT_EQ(message.columns(0).chunks(0).buffers(1).shared().offset(), 640);
  EXPECT_EQ(message.columns(0).chunks(0).buffers(1).shared().size(), 80);
  EXPECT_EQ(block, bytes + std::string(120, '\0'));
  EXPECT_EQ(message.columns(1).chunks(0).buffers(1).raw(), bytes);
  EXPECT_EQ(message.library(), v1::Table::LIBRARY_POLARS);
}

TEST(TableCodec, TypedColumnsGiveIds) {
  const Request request = DecodeText(R"(
    plan {stages {extract {features {key: 'hex' hex {}} features {key: 'signed'}
                           features {key: 'unsigned'} features {key: 'double'}
                           features {key: 'empty' text {}}}}}
    tables {
      names: ['hex', 'signed', 'unsigned', 'double', 'empty']
      columns {strings: ['ff', '', '10'] lengths: [2, 1]}
      columns {int64s: [-1, 2]}
      columns {uint64s: [0xFFFFFFFFFFFFFFFE] lengths: [0, 1]}
      columns {doubles: [nan, 3]}
      columns {lengths: [0, 0]}
    })")
                              .value();
  const Batch batch = CompileAndRun(Engine({.threads = 1}), request).value().batch;
  EXPECT_EQ(ToVector(batch.lengths), std::vector({1, 1, 1, 1, 0, 1, 0, 1, 0, 0}));
  EXPECT_EQ(Widen(batch.values), std::vector<int64_t>({255, 16, -1, 2, -2, 3}));
}

TEST(TableCodec, InvalidColumnErrorsHaveTheTableAndColumn) {
  std::string nested = "format: 'n'";
  for (int depth = 1; depth <= kMaxColumnDepth; ++depth) nested.insert(0, "children {").append("}");
  const std::vector<std::pair<std::string, std::string>> invalid_cases = {
      {"strings: 'x' int64s: 1",
       "more than one of strings, int64s, uint64s and doubles contains elements"},
      {"chunks {} lengths: 0", "both chunks and a typed field contain elements"},
      {"int64s: 1 lengths: [2, -1]", "lengths: element 1 is -1; expected at least 0"},
      {"int64s: 1 lengths: 2", "lengths add up to 2; expected 1, the number of elements"},
      {"chunks {buffers {raw: 'x' shared {}}}", "a buffer has both raw and shared"},
      {"chunks {buffers {shared {}}}", "a buffer is shared, but the request has no input_segment"},
      {"chunks {" + nested + "}", "children and dictionaries are nested more than 8 deep"},
  };
  for (const auto& [column, message] : invalid_cases) {
    const absl::Status status =
        DecodeText("tables {} tables {names: 'a' columns {" + column + "}}").status();
    EXPECT_TRUE(absl::IsInvalidArgument(status));
    EXPECT_EQ(status.message(), "table 1, column \"a\": " + message);
    EXPECT_EQ(GetErrorLocation(status).batch, 1);
    EXPECT_EQ(GetErrorLocation(status).key, "a");
  }
}

TEST(TableCodec, RejectsInconsistentRequests) {
  EXPECT_EQ(DecodeText("tables {names: 'a'}").status().message(),
            "table 0: columns: there are 0; expected 1, one for each name");
  EXPECT_EQ(DecodeText("tables {} batches {}").status().message(),
            "the request has both batches and tables; expected only one");
}

TEST(TableCodec, LimitsApplyToTheWholeRequest) {
  // Each table has 6 parts: 3 arrays, 2 buffers and a column with no chunks.
  const std::string table = R"(tables {
    names: ['a', 'bc']
    columns {chunks {buffers {} children {buffers {} dictionary {}}}}
    columns {int64s: 1}
  })";
  const RequestLimits exact{
      .max_batches = 2, .max_keys = 2, .max_name_bytes = 2, .max_table_parts = 12};
  EXPECT_EQ(DecodeText(table + table, exact).status(), absl::OkStatus());
  for (const auto limit : {&RequestLimits::max_batches, &RequestLimits::max_keys,
                           &RequestLimits::max_name_bytes, &RequestLimits::max_table_parts}) {
    RequestLimits limits = exact;
    --(limits.*limit);
    EXPECT_TRUE(absl::IsResourceExhausted(DecodeText(table + table, limits).status()));
  }
}

TEST(TableCodec, DefaultLimitsAdmitTheMaximumNumberOfListColumns) {
  std::vector<std::pair<std::string, ColumnChunk>> columns;
  const ColumnChunk chunk = MakeListChunk({0, 1}, MakeStringChunk({"x"}));
  columns.reserve(kMaxKeys);
  for (int64_t index = 0; index < kMaxKeys; ++index) {
    columns.emplace_back(std::to_string(index), chunk);
  }
  const Table table = MakeTable(columns);
  StrictAllocator allocator;
  const absl::StatusOr<Request> decoded =
      DecodeTableRequest(EncodeRequest({.tables = {&table, 1}}, allocator).value());
  ASSERT_EQ(decoded.status(), absl::OkStatus());
  EXPECT_EQ(std::ssize(decoded->tables[0].columns), kMaxKeys);
}

TEST(TableCodec, EncoderRejectsADictionaryThatContainsItself) {
  const auto chunk = std::make_shared<ColumnChunk>(MakeNumberChunk<int32_t>("i", {0}));
  chunk->dictionary = chunk;
  const Table table = MakeTable({{"a", *chunk}});
  StrictAllocator allocator;
  const std::string expected =
      "column \"a\": children and dictionaries are nested more than 8 deep";
  EXPECT_EQ(CountSharedBytes(table), 0);
  EXPECT_EQ(EncodeTable(table).status().message(), expected);
  EXPECT_EQ(TrimTable(table, allocator).status().message(), expected);
  chunk->dictionary = nullptr;
}

TEST(RequestRevision, IsNonzeroOnlyForRequestsWithNewerFields) {
  const Table table;
  std::vector<Batch> batches(2);
  EXPECT_EQ(ComputeRequestRevision({.batches = batches, .offsets = true}), 0);
  EXPECT_EQ(ComputeRequestRevision({.batches = batches, .key_health = true}), 2);
  EXPECT_EQ(ComputeRequestRevision({.tables = {&table, 1}}), 2);
  batches[1].unsigned_keys = {0};
  EXPECT_EQ(ComputeRequestRevision({.batches = batches}), 2);
}

TEST(RequestEncoder, SendsUnsignedKeysAndKeyHealth) {
  const Batch batch{.keys = {"a", "b", "c"}, .unsigned_keys = {0, 2}};
  StrictAllocator allocator;
  v1::ProcessRequest request;
  ASSERT_TRUE(request.ParseFromString(
      Flatten(EncodeRequest({.batches = {&batch, 1}, .key_health = true}, allocator).value())));
  EXPECT_TRUE(request.key_health());
  EXPECT_EQ(ToVector(request.batches(0).unsigned_keys()), std::vector({0, 2}));
}

}  // namespace
}  // namespace sparseprep::test
