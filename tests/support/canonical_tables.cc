#include "tests/support/canonical_tables.h"

#include <cstdint>
#include <vector>

#include "service/codec/limits.h"
#include "tests/service/messages.h"
#include "tests/support/columns.h"
#include "tests/support/rows.h"

namespace sparseprep::test {
namespace {

void FillChunk(const ColumnChunk& chunk, v1::ColumnChunk& message) {
  message.set_format(chunk.format);
  message.set_length(chunk.length);
  message.set_offset(chunk.offset);
  message.set_name(chunk.name);
  for (const Array<char>& buffer : chunk.buffers) {
    message.add_buffers()->set_raw(std::string(buffer.begin(), buffer.end()));
  }
  for (const ColumnChunk& child : chunk.children) FillChunk(child, *message.add_children());
  if (chunk.dictionary) FillChunk(*chunk.dictionary, *message.mutable_dictionary());
}

void CanonicalizeChunk(v1::ColumnChunk& chunk, int depth, const std::string& segment) {
  Require(depth <= kMaxColumnDepth, "arrays are nested within their limit");
  for (v1::Buffer& buffer : *chunk.mutable_buffers()) {
    buffer.set_raw(
        ResolveBytes(buffer.raw(), buffer.has_shared() ? &buffer.shared() : nullptr, segment));
    buffer.clear_shared();
  }
  for (v1::ColumnChunk& child : *chunk.mutable_children()) {
    CanonicalizeChunk(child, depth + 1, segment);
  }
  if (chunk.has_dictionary()) CanonicalizeChunk(*chunk.mutable_dictionary(), depth + 1, segment);
}

// Returns a chunk for each typed field that has elements.
std::vector<ColumnChunk> ConvertTypedFields(const v1::Column& column) {
  std::vector<ColumnChunk> chunks = {
      MakeStringChunk({column.strings().begin(), column.strings().end()}),
      MakeNumberChunk("l", ToVector(column.int64s())),
      MakeNumberChunk("L", ToVector(column.uint64s())),
      MakeNumberChunk("g", ToVector(column.doubles()))};
  std::erase_if(chunks, [](const ColumnChunk& chunk) { return chunk.length == 0; });
  return chunks;
}

void CanonicalizeColumn(v1::Column& column, const std::string& segment) {
  for (v1::ColumnChunk& chunk : *column.mutable_chunks()) CanonicalizeChunk(chunk, 1, segment);
  const std::vector<ColumnChunk> typed = ConvertTypedFields(column);
  if (typed.empty() && column.lengths().empty()) return;
  Require(typed.size() <= 1 && column.chunks().empty(), "a column has one form");
  ColumnChunk chunk = typed.empty() ? ColumnChunk{.format = "n"} : typed[0];
  if (!column.lengths().empty()) {
    std::vector<int64_t> offsets = {0};
    for (const int32_t length : column.lengths()) {
      Require(length >= 0, "lengths are not negative");
      offsets.push_back(offsets.back() + length);
    }
    Require(offsets.back() == chunk.length, "lengths add up to the element count");
    chunk = {.format = "+L",
             .length = column.lengths_size(),
             .buffers = {Array<char>(), MakeBuffer(offsets)},
             .children = {chunk}};
  }
  column.Clear();
  FillChunk(chunk, *column.add_chunks());
}

}  // namespace

v1::Table ToCanonicalTable(const Table& table) {
  v1::Table message;
  for (const std::string& name : table.names) message.add_names(name);
  for (const std::vector<ColumnChunk>& chunks : table.columns) {
    v1::Column& column = *message.add_columns();
    for (const ColumnChunk& chunk : chunks) FillChunk(chunk, *column.add_chunks());
  }
  message.set_row_count(table.row_count);
  message.set_library(static_cast<v1::Table::Library>(table.library));
  return message;
}

void CanonicalizeTable(v1::Table& table, const std::string& segment) {
  Require(table.names_size() == table.columns_size(), "each column has a name");
  for (const std::string& name : table.names()) {
    Require(std::ssize(name) <= RequestLimits().max_name_bytes, "names are within their limit");
  }
  for (v1::Column& column : *table.mutable_columns()) CanonicalizeColumn(column, segment);
  if (!v1::Table::Library_IsValid(table.library())) table.clear_library();
  if (table.has_row_count()) return;
  Int128 row_count = 0;
  if (!table.columns().empty()) {
    for (const v1::ColumnChunk& chunk : table.columns(0).chunks()) row_count += chunk.length();
  }
  table.set_row_count(static_cast<int64_t>(row_count));
}

std::string ResolveBytes(const std::string& raw, const v1::SharedRange* shared,
                         const std::string& segment) {
  if (shared == nullptr) return raw;
  Require(raw.empty(), "bytes are raw or shared");
  Require(Int128{shared->offset()} + shared->size() <= segment.size(), "a range is in its segment");
  return segment.substr(shared->offset(), shared->size());
}

}  // namespace sparseprep::test
