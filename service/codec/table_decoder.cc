#include "service/codec/table_decoder.h"

#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/located_error.h"
#include "core/base/status.h"
#include "service/codec/table/table_checks.h"
#include "service/codec/table/typed_column.h"
#include "service/codec/tensor/shared_range.h"
#include "service/codec/wire/wire_reader.h"
#include "service/shared_memory/request_memory.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

// The number of messages that enclose each.
constexpr int kTableDepth = 1;
constexpr int kColumnDepth = 2;

constexpr uint32_t kColumnTag = DelimitedTag(v1::Table::kColumnsFieldNumber);

static_assert(static_cast<int>(TableLibrary::kPolars) == v1::Table::Library_MAX,
              "TableLibrary has the same numeric values as the proto's enum");

absl::Status ReadString(RopeView payload, const char* field_name, std::string& text) {
  text.clear();
  payload.AppendTo(text);
  if (IsValidUtf8(text)) return absl::OkStatus();
  return MakeInvalidArgumentError(field_name, " is not valid UTF-8");
}

// The sum wraps only for lengths that the engine rejects.
int64_t CountRows(const std::vector<ColumnChunk>& chunks) {
  uint64_t row_count = 0;
  for (const ColumnChunk& chunk : chunks) row_count += chunk.length;
  return static_cast<int64_t>(row_count);
}

}  // namespace

absl::StatusOr<Table> TableDecoder::Decode(RopeView message, int64_t table_index) {
  const BatchLabel label{table_index, "table"};
  bool has_row_count = false;
  absl::StatusOr<Table> table = ReadHeader(message, has_row_count);
  if (!table.ok()) return PrependLocation(table.status(), label, ": ");

  std::vector<std::vector<ColumnChunk>>& columns = table->columns;
  columns.reserve(table->names.size());
  WireReader reader(message, kTableDepth);
  for (Field field; reader.Next(field);) {
    if (field.tag != kColumnTag) continue;
    const std::string& name = table->names[columns.size()];
    if (const absl::Status status = ReadColumn(field.payload, columns.emplace_back());
        !status.ok()) {
      return PrependLocation(PrependColumnName(status, name), label, ", ");
    }
  }
  if (!has_row_count && !columns.empty()) table->row_count = CountRows(columns.front());
  return table;
}

absl::StatusOr<Table> TableDecoder::ReadHeader(RopeView message, bool& has_row_count) {
  WireReader reader(message, kTableDepth);
  const Keys* predicted_names = name_lists_.SkipPredictedKeys(reader);
  Table table;
  size_t column_count = 0;
  for (Field field; reader.Next(field);) {
    if (field.tag == kKeyFieldTag) {
      predicted_names = nullptr;
    } else if (field.tag == kColumnTag) {
      ++column_count;
    } else if (field.tag == VarintTag(v1::Table::kRowCountFieldNumber)) {
      table.row_count = static_cast<int64_t>(field.value);
      has_row_count = true;
    } else if (field.tag == VarintTag(v1::Table::kLibraryFieldNumber)) {
      const auto library = static_cast<int>(field.value);
      table.library = static_cast<TableLibrary>(v1::Table::Library_IsValid(library) ? library : 0);
    }
  }
  SP_RETURN_IF_ERROR(reader.status());
  SP_ASSIGN_OR_RETURN(
      table.names, predicted_names != nullptr ? *predicted_names : name_lists_.ReadKeys(message));
  SP_RETURN_IF_ERROR(CheckColumnCount(column_count, table.names));
  return table;
}

absl::Status TableDecoder::ReadColumn(RopeView message, std::vector<ColumnChunk>& chunks) {
  TypedColumnDecoder typed_form(allocator_);
  WireReader reader(message, kColumnDepth);
  for (Field field; reader.Next(field);) {
    if (field.tag == DelimitedTag(v1::Column::kChunksFieldNumber)) {
      SP_RETURN_IF_ERROR(CountPart());
      SP_RETURN_IF_ERROR(MergeChunk(field.payload, /*depth=*/1, chunks.emplace_back()));
    } else {
      SP_RETURN_IF_ERROR(typed_form.ReadField(field));
    }
  }
  SP_RETURN_IF_ERROR(reader.status());
  if (chunks.empty()) SP_RETURN_IF_ERROR(CountPart());
  if (typed_form.empty()) return absl::OkStatus();
  if (!chunks.empty()) {
    return MakeInvalidArgumentError("both chunks and a typed field contain elements");
  }
  SP_ASSIGN_OR_RETURN(chunks.emplace_back(), typed_form.ToChunk());
  return absl::OkStatus();
}

absl::Status TableDecoder::MergeChunk(RopeView message, int depth, ColumnChunk& chunk) {
  using Message = v1::ColumnChunk;
  SP_RETURN_IF_ERROR(CheckColumnDepth(depth));
  WireReader reader(message, kColumnDepth + depth);
  for (Field field; reader.Next(field);) {
    switch (field.tag) {
      case DelimitedTag(Message::kFormatFieldNumber):
        SP_RETURN_IF_ERROR(ReadString(field.payload, "format", chunk.format));
        break;
      case VarintTag(Message::kLengthFieldNumber):
        chunk.length = static_cast<int64_t>(field.value);
        break;
      case VarintTag(Message::kOffsetFieldNumber):
        chunk.offset = static_cast<int64_t>(field.value);
        break;
      case DelimitedTag(Message::kBuffersFieldNumber): {
        SP_RETURN_IF_ERROR(CountPart());
        chunk.buffers.reserve(3);  // Only a view array has more.
        SP_ASSIGN_OR_RETURN(chunk.buffers.emplace_back(), ReadBuffer(field.payload, depth));
        break;
      }
      case DelimitedTag(Message::kChildrenFieldNumber):
        SP_RETURN_IF_ERROR(CountPart());
        SP_RETURN_IF_ERROR(MergeChunk(field.payload, depth + 1, chunk.children.emplace_back()));
        break;
      case DelimitedTag(Message::kDictionaryFieldNumber):
        if (!chunk.dictionary) {
          SP_RETURN_IF_ERROR(CountPart());
          chunk.dictionary = std::make_shared<ColumnChunk>();
        }
        // The object is not const, and nothing else refers to it yet.
        SP_RETURN_IF_ERROR(
            MergeChunk(field.payload, depth + 1, const_cast<ColumnChunk&>(*chunk.dictionary)));
        break;
      case DelimitedTag(Message::kNameFieldNumber):
        SP_RETURN_IF_ERROR(ReadString(field.payload, "name", chunk.name));
        break;
      default:
        break;
    }
  }
  return reader.status();
}

absl::StatusOr<Array<char>> TableDecoder::ReadBuffer(RopeView message, int chunk_depth) {
  const int depth = kColumnDepth + chunk_depth + 1;
  RopeView raw;
  std::optional<SharedRange> range;
  WireReader reader(message, depth);
  for (Field field; reader.Next(field);) {
    if (field.tag == DelimitedTag(v1::Buffer::kRawFieldNumber)) {
      raw = field.payload;
    } else if (field.tag == DelimitedTag(v1::Buffer::kSharedFieldNumber)) {
      if (!range) range.emplace();
      SP_RETURN_IF_ERROR(MergeSharedRange(field.payload, depth + 1, *range));
    }
  }
  SP_RETURN_IF_ERROR(reader.status());
  if (range) {
    if (!raw.empty()) return MakeInvalidArgumentError("a buffer has both raw and shared");
    if (shared_ == nullptr) {
      return MakeInvalidArgumentError("a buffer is shared, but the request has no input_segment");
    }
    return shared_->ViewRange(range->offset, range->size);
  }
  if (raw.empty()) return Array<char>();
  if (raw.front().size() == raw.size()) return raw.ShareFront();
  Buffer<char> copy(allocator_, raw.size());
  raw.CopyTo(copy.data());
  return std::move(copy).Finish();
}

absl::Status TableDecoder::CountPart() {
  if (++part_count_ <= max_part_count_) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the request's tables have more chunks and buffers than the limit of ",
                   max_part_count_, "; combine the chunks of each column"));
}

}  // namespace sparseprep
