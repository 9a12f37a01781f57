#include "service/codec/table/trim.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/base/arrow_type.h"
#include "core/base/status.h"
#include "service/codec/table/index_set.h"
#include "service/codec/table/table_checks.h"
#include "service/codec/table/trim_chunk.h"

namespace sparseprep {
namespace {

// Returns whether `a` and `b` view the same memory in the same way.
bool IsSameArray(const ColumnChunk* a, const ColumnChunk* b, int depth) {
  if (a == b) return true;
  if (a == nullptr || b == nullptr || depth > kMaxColumnDepth) return false;
  const auto is_same_buffer = [](const Array<char>& x, const Array<char>& y) {
    return x.data() == y.data() && x.size() == y.size();
  };
  const auto is_same_child = [&](const ColumnChunk& x, const ColumnChunk& y) {
    return x.name == y.name && IsSameArray(&x, &y, depth + 1);
  };
  return a->format == b->format && a->length == b->length && a->offset == b->offset &&
         std::ranges::equal(a->buffers, b->buffers, is_same_buffer) &&
         std::ranges::equal(a->children, b->children, is_same_child) &&
         IsSameArray(a->dictionary.get(), b->dictionary.get(), depth + 1);
}

// Returns how many of the first `chunks` to concatenate, so that their dictionary is sent once.
size_t CountChunksToConcatenate(std::span<const ColumnChunk> chunks) {
  // Copying the indices costs more than resending a dictionary with this many indices per entry.
  constexpr int64_t kMaxIndicesPerEntry = 16;
  const ColumnChunk& first = chunks.front();
  if (!first.dictionary || first.dictionary->length < first.length / kMaxIndicesPerEntry) return 1;
  const ArrowType::Kind kind = ParseArrowFormat(first.format).kind;
  if (kind != ArrowType::Kind::kSigned && kind != ArrowType::Kind::kUnsigned) return 1;
  const auto has_same_dictionary = [&](const ColumnChunk& chunk) {
    return chunk.format == first.format &&
           IsSameArray(chunk.dictionary.get(), first.dictionary.get(), /*depth=*/2);
  };
  return std::ranges::find_if_not(chunks, has_same_dictionary) - chunks.begin();
}

// `chunks` have one dictionary and one integer format.
absl::StatusOr<ColumnChunk> ConcatenateIndices(std::span<const ColumnChunk> chunks,
                                               Allocator& allocator) {
  std::vector<ColumnChunk> parts;
  int64_t length = 0;
  size_t index_bytes = 0;
  bool has_validity = false;
  for (ColumnChunk indices : chunks) {
    indices.dictionary = nullptr;
    SP_ASSIGN_OR_RETURN(ColumnChunk part, TrimChunk(indices, allocator));
    length += part.length;
    index_bytes += part.buffers[1].size();
    has_validity |= !part.buffers[0].empty();
    parts.push_back(std::move(part));
  }
  Buffer<char> validity(allocator, has_validity ? (length + 7) / 8 : 0);
  Buffer<char> indices(allocator, index_bytes);
  char* next_index = indices.data();
  int64_t bit_count = 0;
  for (const ColumnChunk& part : parts) {
    next_index = std::ranges::copy(part.buffers[1], next_index).out;
    if (!has_validity) continue;
    const Array<char> bits = part.buffers[0].empty()
                                 ? Array<char>(std::vector<char>((part.length + 7) / 8, '\xFF'))
                                 : part.buffers[0];
    CopyBits(bits.data(), 0, part.length, validity.data(), bit_count);
    bit_count += part.length;
  }
  return ColumnChunk{.format = chunks.front().format,
                     .length = length,
                     .buffers = {std::move(validity).Finish(), std::move(indices).Finish()},
                     .dictionary = chunks.front().dictionary};
}

absl::StatusOr<std::vector<ColumnChunk>> TrimColumn(std::span<const ColumnChunk> chunks,
                                                    Allocator& allocator) {
  std::vector<ColumnChunk> column;
  column.reserve(chunks.size());
  while (!chunks.empty()) {
    const size_t count = CountChunksToConcatenate(chunks);
    ColumnChunk concatenated;
    if (count > 1) {
      SP_ASSIGN_OR_RETURN(concatenated, ConcatenateIndices(chunks.first(count), allocator));
    }
    SP_ASSIGN_OR_RETURN(column.emplace_back(),
                        TrimChunk(count > 1 ? concatenated : chunks.front(), allocator));
    chunks = chunks.subspan(count);
  }
  return column;
}

void CopyChunkBuffers(ColumnChunk& chunk, Allocator& allocator) {
  for (Array<char>& buffer : chunk.buffers) {
    buffer = buffer.empty() ? Array<char>() : CopyBytes(buffer, allocator).Finish();
  }
  for (ColumnChunk& child : chunk.children) CopyChunkBuffers(child, allocator);
  if (chunk.dictionary) {
    auto dictionary = std::make_shared<ColumnChunk>(*chunk.dictionary);
    CopyChunkBuffers(*dictionary, allocator);
    chunk.dictionary = std::move(dictionary);
  }
}

}  // namespace

Table SelectColumns(const Table& table, std::span<const std::string> names) {
  if (table.columns.size() != table.names.size()) return table;  // TrimTable reports it.
  const absl::flat_hash_set<std::string_view> name_set(names.begin(), names.end());
  Table selected{.row_count = table.row_count, .library = table.library};
  std::vector<std::string> selected_names;
  for (const auto& [name, column] : std::views::zip(table.names, table.columns)) {
    if (!name_set.contains(name)) continue;
    selected_names.push_back(name);
    selected.columns.push_back(column);
  }
  selected.names = Keys(std::move(selected_names));
  return selected;
}

absl::StatusOr<Table> TrimTable(const Table& table, Allocator& allocator) {
  SP_RETURN_IF_ERROR(CheckColumnCount(table.columns.size(), table.names));
  Table trimmed{.names = table.names, .row_count = table.row_count, .library = table.library};
  trimmed.columns.reserve(table.columns.size());
  for (const auto& [name, chunks] : std::views::zip(table.names, table.columns)) {
    absl::StatusOr<std::vector<ColumnChunk>> column = TrimColumn(chunks, allocator);
    if (!column.ok()) return PrependColumnName(column.status(), name);
    trimmed.columns.push_back(*std::move(column));
  }
  return trimmed;
}

void CopyBuffers(Table& table, Allocator& allocator) {
  for (ColumnChunk& chunk : std::views::join(table.columns)) CopyChunkBuffers(chunk, allocator);
}

}  // namespace sparseprep
