#include <cerrno>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "core/base/arrow_abi.h"
#include "core/base/arrow_type.h"
#include "gtest/gtest.h"
#include "sparseprep/arrow.h"
#include "tests/support/columns.h"
#include "tests/support/compare.h"
#include "tests/support/random_tables.h"

namespace sparseprep::test {
namespace {

// Exports chunks through the C interface, and counts the structs that are not yet released. The
// chunks must outlive it.
class Producer {
 public:
  ArrowSchema ExportSchema(const ColumnChunk& chunk) { return Track(*AddSchema(chunk)); }
  ArrowArray ExportArray(const ColumnChunk& chunk) { return Track(*AddArray(chunk)); }

  // After `batches`, `get_next` returns `final_errno`.
  ArrowArrayStream ExportStream(const ColumnChunk& type, std::span<const ColumnChunk> batches,
                                int final_errno = 0) {
    stream_type_ = &type;
    remaining_batches_ = batches;
    final_errno_ = final_errno;
    ArrowArrayStream stream{};
    stream.get_schema = [](ArrowArrayStream* self, ArrowSchema* schema) {
      auto& producer = *static_cast<Producer*>(self->private_data);
      *schema = producer.ExportSchema(*producer.stream_type_);
      return 0;
    };
    stream.get_next = [](ArrowArrayStream* self, ArrowArray* array) {
      auto& producer = *static_cast<Producer*>(self->private_data);
      *array = {};
      if (producer.remaining_batches_.empty()) return producer.final_errno_;
      *array = producer.ExportArray(producer.remaining_batches_.front());
      producer.remaining_batches_ = producer.remaining_batches_.subspan(1);
      return 0;
    };
    stream.get_last_error = [](ArrowArrayStream*) { return "the file is truncated"; };
    return Track(stream);
  }

  absl::StatusOr<Table> ImportBatch(
      const ColumnChunk& batch,
      const std::optional<std::vector<std::string>>& columns = std::nullopt) {
    ArrowSchema schema = ExportSchema(batch);
    ArrowArray array = ExportArray(batch);
    return ImportArrowBatch(&schema, &array, columns);
  }

  int live_struct_count() const { return live_struct_count_; }

 private:
  template <class Struct>
  Struct Track(Struct value) {
    ++live_struct_count_;
    value.private_data = this;
    value.release = [](Struct* self) {
      --static_cast<Producer*>(self->private_data)->live_struct_count_;
      self->release = nullptr;
    };
    return value;
  }

  ArrowSchema* AddSchema(const ColumnChunk& chunk) {
    std::vector<ArrowSchema*>& children = schema_lists_.emplace_back();
    for (const ColumnChunk& child : chunk.children) children.push_back(AddSchema(child));
    return &schemas_.emplace_back(
        ArrowSchema{.format = chunk.format.c_str(),
                    .name = chunk.name.c_str(),
                    .n_children = std::ssize(children),
                    .children = children.data(),
                    .dictionary = chunk.dictionary ? AddSchema(*chunk.dictionary) : nullptr});
  }

  ArrowArray* AddArray(const ColumnChunk& chunk) {
    std::vector<const void*>& buffers = buffer_lists_.emplace_back();
    for (const Array<char>& buffer : chunk.buffers)
      buffers.push_back(buffer.empty() ? nullptr : buffer.data());
    if (ParseArrowFormat(chunk.format).kind == ArrowType::Kind::kBinaryView) {
      std::vector<int64_t>& sizes = size_lists_.emplace_back();
      for (size_t index = 2; index < chunk.buffers.size(); ++index)
        sizes.push_back(chunk.buffers[index].size());
      buffers.push_back(sizes.data());
    }
    std::vector<ArrowArray*>& children = array_lists_.emplace_back();
    for (const ColumnChunk& child : chunk.children) children.push_back(AddArray(child));
    return &arrays_.emplace_back(
        ArrowArray{.length = chunk.length,
                   .null_count = -1,
                   .offset = chunk.offset,
                   .n_buffers = std::ssize(buffers),
                   .n_children = std::ssize(children),
                   .buffers = buffers.data(),
                   .children = children.data(),
                   .dictionary = chunk.dictionary ? AddArray(*chunk.dictionary) : nullptr});
  }

  std::deque<ArrowSchema> schemas_;
  std::deque<ArrowArray> arrays_;
  std::deque<std::vector<ArrowSchema*>> schema_lists_;
  std::deque<std::vector<ArrowArray*>> array_lists_;
  std::deque<std::vector<const void*>> buffer_lists_;
  std::deque<std::vector<int64_t>> size_lists_;
  const ColumnChunk* stream_type_ = nullptr;
  std::span<const ColumnChunk> remaining_batches_;
  int final_errno_ = 0;
  int live_struct_count_ = 0;
};

ColumnChunk MakeRecordBatch(const std::vector<std::pair<std::string, ColumnChunk>>& columns) {
  ColumnChunk batch{.format = "+s", .length = columns[0].second.length, .buffers = {Array<char>()}};
  for (const auto& [name, chunk] : columns) batch.children.emplace_back(chunk).name = name;
  return batch;
}

std::vector<size_t> GetBufferSizes(const ColumnChunk& chunk) {
  std::vector<size_t> sizes;
  sizes.reserve(chunk.buffers.size());
  for (const Array<char>& buffer : chunk.buffers) sizes.push_back(buffer.size());
  return sizes;
}

testing::AssertionResult HasError(const absl::StatusOr<Table>& table, const char* expected_text) {
  const absl::Status& status = table.status();
  if (absl::IsInvalidArgument(status) && absl::StrContains(status.message(), expected_text)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status;
}

const ColumnChunk kNumbers = MakeNumberChunk<int64_t>("l", {5, 6, 7});

TEST(ArrowImport, EveryLayoutGivesTheReferenceResult) {
  const Engine engine;
  for (int seed = 0; seed < 500; ++seed) {
    RandomGenerator rng(seed);
    Request request = GenerateTableRequest(
        rng, {.max_batches = 2, .max_keys = 4, .max_samples = 40, .max_ids = 200});
    std::deque<ColumnChunk> batches;
    Producer producer;
    for (Table& table : request.tables) {
      for (std::vector<ColumnChunk>& chunks : table.columns) {
        for (ColumnChunk& chunk : chunks) {
          const ColumnChunk& batch = batches.emplace_back(MakeRecordBatch({{"a", chunk}}));
          chunk = producer.ImportBatch(batch).value().columns.at(0).at(0);
        }
      }
    }
    EXPECT_EQ(FindDifference(CompileAndRun(engine, request), RunReference(request)), "")
        << "seed " << seed;
    request = {};
    ASSERT_EQ(producer.live_struct_count(), 0);
  }
}

TEST(ArrowImport, BufferSizesFollowFromTheFormatOffsetAndLength) {
  // Offset 10 is 3, whether offsets have 32 or 64 bits.
  const Array<char> bytes = MakeBuffer(std::vector<int64_t>(64, 3));
  const std::vector<std::pair<std::string, std::vector<size_t>>> cases = {
      {"b", {2, 2}},     {"e", {2, 20}},        {"L", {2, 80}},        {"w:3", {2, 30}},
      {"w:0", {2, 0}},   {"d:9,2,32", {2, 40}}, {"d:38,0", {2, 160}},  {"_pli128", {2, 160}},
      {"u", {2, 44, 3}}, {"Z", {2, 88, 3}},     {"vu", {2, 160, 512}}, {"+l", {2, 44}},
      {"+L", {2, 88}},   {"+m", {2, 44}},       {"+vl", {2, 40, 40}},  {"+w:2", {2}},
      {"+s", {2}},       {"tsu:UTC", {2}},      {"unknown", {2}},      {"n", {}},
      {"+r", {}},        {"+ud:0,1", {}}};
  for (const auto& [format, expected_sizes] : cases) {
    const ColumnChunk batch = MakeRecordBatch(
        {{"a", {.format = format, .length = 7, .offset = 3, .buffers = {bytes, bytes, bytes}}}});
    Producer producer;
    const Table table = producer.ImportBatch(batch).value();
    EXPECT_EQ(GetBufferSizes(table.columns[0][0]), expected_sizes) << format;
  }
}

TEST(ArrowImport, OmitsTheBitmapOfAnArrayWithoutNulls) {
  ColumnChunk batch = MakeRecordBatch({{"a", kNumbers}});
  batch.children[0].buffers[0] = {'\x07'};
  Producer producer;
  ArrowSchema schema = producer.ExportSchema(batch);
  ArrowArray array = producer.ExportArray(batch);
  array.children[0]->null_count = 0;
  EXPECT_TRUE(ImportArrowBatch(&schema, &array).value().columns[0][0].buffers[0].empty());
  EXPECT_TRUE(HasError(ImportArrowBatch(&schema, &array), "already been consumed"));
}

TEST(ArrowImport, AppliesTheOffsetAndLengthOfTheBatchWithoutCopying) {
  ColumnChunk batch = MakeRecordBatch({{"a", MakeStringChunk({"a", "bb", "ccc", "dddd"})}});
  batch.children[0].offset = batch.offset = batch.length = 1;
  batch.children[0].length = 3;
  Producer producer;
  const Table table = producer.ImportBatch(batch).value();
  const ColumnChunk& chunk = table.columns[0][0];
  EXPECT_EQ((std::vector{table.row_count, chunk.offset, chunk.length}),
            (std::vector<int64_t>{1, 2, 1}));
  EXPECT_EQ(GetBufferSizes(chunk), (std::vector<size_t>{0, 16, 6}));
  EXPECT_EQ(chunk.buffers[2].data(), batch.children[0].buffers[2].data());
}

TEST(ArrowImport, KeepsTheListedColumnsOfEachBatchUntilTheLastBufferIsReleased) {
  std::vector<ColumnChunk> batches(
      3, MakeRecordBatch({{"a", kNumbers}, {"b", kNumbers}, {"b", kNumbers}, {"c", kNumbers}}));
  batches[1].length = 0;
  Producer producer;
  ArrowArrayStream stream = producer.ExportStream(batches[0], batches);
  Table table = ImportArrowStream(&stream, std::vector<std::string>{"c", "missing", "a"}).value();
  EXPECT_EQ(table.names, (Keys{"a", "c"}));
  EXPECT_EQ(table.row_count, 6);
  EXPECT_EQ(table.columns[1].size(), 2);
  EXPECT_TRUE(HasError(ImportArrowStream(&stream), "already been consumed"));

  Array<char> buffer = table.columns[0][0].buffers[1];
  table = {};
  EXPECT_EQ(producer.live_struct_count(), 3);
  buffer = {};
  EXPECT_EQ(producer.live_struct_count(), 0);
}

TEST(ArrowImport, AnEmptyStreamKeepsTheTypesOfItsColumns) {
  const ColumnChunk type =
      MakeRecordBatch({{"a", MakeListChunk({0}, MakeNumberChunk<uint64_t>("L", {}))}});
  Producer producer;
  ArrowArrayStream stream = producer.ExportStream(type, {});
  const Request request{.plan = {.stages = {Extract{}}},
                        .tables = {ImportArrowStream(&stream).value()}};
  const Batch batch = CompileAndRun(Engine(), request).value().batch;
  EXPECT_EQ(batch.batch_size, 0);
  EXPECT_EQ(batch.unsigned_keys, std::vector<int32_t>{0});
}

TEST(ArrowImport, ReportsAStreamErrorAndReleasesEverything) {
  const ColumnChunk batch = MakeRecordBatch({{"a", kNumbers}});
  Producer producer;
  ArrowArrayStream stream = producer.ExportStream(batch, {&batch, 1}, EIO);
  EXPECT_TRUE(HasError(ImportArrowStream(&stream), "the file is truncated"));
  stream = producer.ExportStream(kNumbers, {&kNumbers, 1});
  EXPECT_TRUE(HasError(ImportArrowStream(&stream), "one column of type int64; expected a table"));
  EXPECT_EQ(producer.live_struct_count(), 0);
}

TEST(ArrowImport, RejectsAnInvalidBatchAndReleasesEverything) {
  ColumnChunk null_row = MakeRecordBatch({{"a", kNumbers}});
  null_row.buffers[0] = {'\x05'};
  ColumnChunk negative_offset = MakeStringChunk({"a"});
  negative_offset.buffers[1] = MakeBuffer<int32_t>({0, -1});
  ColumnChunk nested = kNumbers;
  for (int depth = 0; depth < kMaxColumnDepth; ++depth) nested = MakeListChunk({0, 1}, nested);
  const std::vector<std::pair<ColumnChunk, const char*>> cases = {
      {MakeRecordBatch({{"a", kNumbers}, {"a", kNumbers}}), "column \"a\": several columns"},
      {null_row, "row 1 is a null struct"},
      {MakeRecordBatch({{"a", kNumbers}, {"b", negative_offset}}), "expected at least 3"},
      {MakeRecordBatch({{"a", negative_offset}}), "buffer 2 cannot have -1 elements"},
      {MakeRecordBatch({{"a", {.format = "l", .length = 1, .buffers = {{}, {}}}}}),
       "buffer 1 cannot"},
      {MakeRecordBatch({{"a", {.format = "u", .length = 1}}}), "needs 3 buffers, but has 0"},
      {MakeRecordBatch({{"a", {.format = "l", .length = 1, .offset = -1}}}), "its offset is -1"},
      {MakeRecordBatch({{"a", nested}}), "nested more than 8 deep"}};
  for (const auto& [batch, expected_text] : cases) {
    Producer producer;
    EXPECT_TRUE(HasError(producer.ImportBatch(batch), expected_text));
    EXPECT_EQ(producer.live_struct_count(), 0);
  }
}

}  // namespace
}  // namespace sparseprep::test
