#include "service/codec/table_encoder.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/base/status.h"
#include "service/codec/batch_encoder.h"
#include "service/codec/table/table_checks.h"
#include "service/codec/tensor/shared_range.h"
#include "sparseprep/allocator.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

// Returns the bytes that `buffer` takes in a SharedBlock, or 0 if it is always inline.
size_t GetSharedSize(const Array<char>& buffer) {
  constexpr size_t kAlignment = Allocator::kAlignment;
  if (buffer.size() < kAlignment) return 0;
  return (buffer.size() + kAlignment - 1) / kAlignment * kAlignment;
}

size_t CountChunkSharedBytes(const ColumnChunk& chunk, int depth) {
  if (depth > kMaxColumnDepth) return 0;
  size_t bytes = chunk.dictionary ? CountChunkSharedBytes(*chunk.dictionary, depth + 1) : 0;
  for (const Array<char>& buffer : chunk.buffers) bytes += GetSharedSize(buffer);
  for (const ColumnChunk& child : chunk.children) bytes += CountChunkSharedBytes(child, depth + 1);
  return bytes;
}

class ChunkEncoder {
 public:
  ChunkEncoder(WireWriter& writer, SharedBlock block) : writer_(writer), block_(block) {}

  // Adds `chunk` as field `number` of the message that is being written.
  void AddChunk(int number, const ColumnChunk& chunk, int depth) {
    using Message = v1::ColumnChunk;
    status_.Update(CheckColumnDepth(depth));
    if (!status_.ok()) return;
    writer_.AddNestedMessage(number, [&] {
      writer_.AddString(Message::kFormatFieldNumber, chunk.format);
      writer_.AddVarint(Message::kLengthFieldNumber, chunk.length);
      if (chunk.offset != 0) writer_.AddVarint(Message::kOffsetFieldNumber, chunk.offset);
      for (const Array<char>& buffer : chunk.buffers) {
        writer_.AddNestedMessage(Message::kBuffersFieldNumber, [&] { AddBufferFields(buffer); });
      }
      for (const ColumnChunk& child : chunk.children) {
        AddChunk(Message::kChildrenFieldNumber, child, depth + 1);
      }
      if (chunk.dictionary) AddChunk(Message::kDictionaryFieldNumber, *chunk.dictionary, depth + 1);
      if (!chunk.name.empty()) writer_.AddString(Message::kNameFieldNumber, chunk.name);
    });
  }

  const absl::Status& status() const { return status_; }

 private:
  void AddBufferFields(const Array<char>& buffer) {
    if (buffer.empty()) return;
    const size_t shared_size = GetSharedSize(buffer);
    if (shared_size == 0 || shared_size > block_.bytes.size()) {
      return writer_.AddBytes(v1::Buffer::kRawFieldNumber, buffer);
    }
    std::ranges::copy(buffer, block_.bytes.data());
    AddSharedRange(writer_, v1::Buffer::kSharedFieldNumber,
                   {.offset = block_.offset, .size = buffer.size()});
    block_ = {.bytes = block_.bytes.subspan(shared_size), .offset = block_.offset + shared_size};
  }

  WireWriter& writer_;
  // The part that is not yet used.
  SharedBlock block_;
  absl::Status status_;
};

}  // namespace

size_t CountSharedBytes(const Table& table) {
  size_t bytes = 0;
  for (const ColumnChunk& chunk : std::views::join(table.columns)) {
    bytes += CountChunkSharedBytes(chunk, /*depth=*/1);
  }
  return bytes;
}

absl::StatusOr<WireWriter> EncodeTable(const Table& table, SharedBlock block) {
  SP_RETURN_IF_ERROR(CheckColumnCount(table.columns.size(), table.names));
  WireWriter message = EncodeKeys(table.names);
  ChunkEncoder encoder(message, block);
  for (size_t index = 0; index < table.columns.size(); ++index) {
    message.AddNestedMessage(v1::Table::kColumnsFieldNumber, [&] {
      for (const ColumnChunk& chunk : table.columns[index]) {
        encoder.AddChunk(v1::Column::kChunksFieldNumber, chunk, /*depth=*/1);
      }
    });
    if (!encoder.status().ok()) return PrependColumnName(encoder.status(), table.names[index]);
  }
  message.AddVarint(v1::Table::kRowCountFieldNumber, table.row_count);
  message.AddVarint(v1::Table::kLibraryFieldNumber, std::to_underlying(table.library));
  return message;
}

}  // namespace sparseprep
