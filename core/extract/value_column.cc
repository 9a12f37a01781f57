#include "core/extract/value_column.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/columns/presence.h"
#include "core/columns/scratch.h"
#include "core/extract/entry_cache.h"
#include "core/extract/value_errors.h"
#include "core/simd/rows.h"
#include "core/simd/tile.h"

namespace sparseprep {
namespace {

// The approximate memory for the views of one chunk.
constexpr int64_t kBytesPerChunk = 512;

}  // namespace

class ValueColumn::Cursor final : public FeatureCursor {
 public:
  Cursor(const ValueColumn& column, int64_t first_row)
      : FeatureCursor(column, first_row),
        column_(column),
        cache_(column.context_.execution.allocator),
        present_mask_(column.context_.execution.allocator),
        element_indices_(column.context_.execution.allocator) {
    if (first_row == 0) return;
    segment_ = column.rows_.FindSegment(first_row);
    const int64_t segment_row = column.rows_.segments[segment_].first_row;
    segment_position_ =
        SummarizeLengths(column.lengths().data() + segment_row, first_row - segment_row).sum;
  }

  absl::Status Advance(int64_t row_count) override {
    StartBlock(row_count);
    ListPieces();
    if (std::ranges::none_of(pieces_, [](const Piece& piece) {
          return MayHaveAbsentElements(*piece.view, piece.elements);
        })) {
      return absl::OkStatus();
    }
    uint8_t* mask = present_mask_.Reserve(position_count());
    for (const Piece& piece : pieces_) {
      MarkPresent(*piece.view, piece.elements, mask + piece.first_position);
    }
    SetPresent(mask);
    return absl::OkStatus();
  }

  absl::Status Convert(Selection positions, int64_t* words) override {
    int64_t buffer[kTileSize];
    for (int64_t start = 0; start < positions.count;) {
      const Piece& piece = FindPiece(positions[start]);
      const int64_t end_position = piece.first_position + piece.elements.count;
      int64_t end = positions.count;
      if (positions[end - 1] >= end_position) {
        for (end = start; positions[end] < end_position;) ++end;
      }
      Selection elements = positions.Slice(start, end - start).Shift(-piece.first_position);
      if (piece.elements.offsets == nullptr) {
        elements = elements.Shift(piece.elements.first);
      } else {
        for (int64_t i = 0; i < elements.count; ++i) buffer[i] = piece.elements[elements[i]];
        elements = {.count = elements.count, .offsets = buffer};
      }
      const int64_t count = ConvertElements(*piece.view, elements, words + start);
      if (count < elements.count) {
        return MakeError(*piece.view, elements[count], positions[start + count]);
      }
      start = end;
    }
    return absl::OkStatus();
  }

  const char* DescribeAbsent(int64_t position) const override {
    const Piece& piece = FindPiece(position);
    return DescribeAbsentElement(*piece.view, piece.elements[position - piece.first_position]);
  }

 private:
  // The positions of the block that are in one segment. It has at least one.
  struct Piece {
    const ArrayView* view;
    Selection elements;
    int64_t first_position;
  };

  void ListPieces() {
    const ColumnRows& rows = column_.rows_;
    int64_t* indices =
        rows.starts.size() > 0 ? element_indices_.Reserve(position_count()) : nullptr;
    pieces_.clear();
    const int64_t end_row = first_row() + std::ssize(lengths());
    for (int64_t row = first_row(), position = 0; row < end_row;) {
      const ColumnRows::Segment& segment = rows.segments[segment_];
      const int64_t row_count = std::min(end_row, segment.first_row + segment.row_count) - row;
      if (row_count == 0) {
        ++segment_;
        segment_position_ = 0;
        continue;
      }
      Selection elements{.first = segment.first_element + segment_position_,
                         .count = row_count == std::ssize(lengths())
                                      ? position_count()
                                      : SummarizeLengths(&rows.lengths[row], row_count).sum};
      if (!segment.is_contiguous) {
        elements = {.count = elements.count, .offsets = indices + position};
        int64_t* next = indices + position;
        for (int64_t i = row; i < row + row_count; next += rows.lengths[i++]) {
          std::iota(next, next + rows.lengths[i], rows.starts[i]);
        }
      }
      if (elements.count > 0) pieces_.push_back({&segment.elements, elements, position});
      segment_position_ += elements.count;
      position += elements.count;
      row += row_count;
    }
  }

  const Piece& FindPiece(int64_t position) const {
    return *(std::ranges::upper_bound(pieces_, position, {}, &Piece::first_position) - 1);
  }

  // Returns the number of elements that precede the first error.
  int64_t ConvertElements(const ArrayView& view, Selection elements, int64_t* words) {
    const Converter& converter = column_.converter_;
    const ArrayView& plain = view.GetPlain();
    if (!converter.Accepts(plain.type)) return 0;
    int64_t buffer[kTileSize];
    const Selection resolved = ResolveElements(view, elements, buffer);
    const bool has_repeats = resolved.offsets == buffer;
    if (has_repeats && converter.IsCacheable() && cache_.TryUse(plain, column_.position_count())) {
      return cache_.Convert(converter, plain, resolved, column_.context_.budgets.text, words);
    }
    return converter.Convert(plain, resolved, column_.context_.budgets.text, words);
  }

  [[gnu::cold]] absl::Status MakeError(const ArrayView& view, int64_t element,
                                       int64_t position) const {
    const TableContext& context = column_.context_;
    const BatchLabel table{context.index, "table"};
    const KeyLabel column{column_.name_, "column"};
    for (const ByteBudget* budget : {&context.budgets.text, &context.budgets.positions}) {
      if (budget->remaining() < 0)
        return PrependLocation(budget->MakeError(), table, ", ", column, ": ");
    }
    return PrependLocation(
        ExplainConversionFailure(column_.converter_, view, element, context.table.library), table,
        ", ", column, ", ", RowLabel{FindRow(position)}, ": ");
  }

  const ValueColumn& column_;
  // The segment that contains the next row, and the number of its positions before that row.
  size_t segment_ = 0;
  int64_t segment_position_ = 0;
  absl::InlinedVector<Piece, 2> pieces_;
  EntryCache cache_;
  Scratch<uint8_t> present_mask_;
  Scratch<int64_t> element_indices_;
};

ConversionTraits ValueColumn::ComputeTraits() const {
  const ArrowType type = rows_.segments.empty() ? ArrowType{.kind = ArrowType::Kind::kNull}
                                                : rows_.segments.front().elements.GetPlain().type;
  ConversionTraits traits = converter_.GetTraits(type);
  traits.can_fail |= !converter_.Accepts(type);
  return traits;
}

std::unique_ptr<FeatureCursor> ValueColumn::OpenCursor(int64_t first_row) const {
  return std::make_unique<Cursor>(*this, first_row);
}

absl::StatusOr<FeatureColumnPointer> LoadValues(int32_t column, const Converter& converter,
                                                MapField field, const TableContext& context) {
  const BatchLabel table{context.index, "table"};
  const KeyLabel name{context.compiled_names[column], "column"};
  const int32_t index = context.column_indices.empty() ? column : context.column_indices[column];
  if (index < 0) return MakeLocatedError(table, ": lacks ", name);
  const std::vector<ColumnChunk>& chunks = context.table.columns[index];
  if (!context.budgets.chunks.Consume((std::ssize(chunks) + 1) * kBytesPerChunk)) {
    return context.budgets.chunks.MakeError();
  }
  absl::StatusOr<ColumnRows> rows = LoadColumnRows(
      chunks, context.ones, field, context.budgets.positions, context.execution.allocator);
  if (!rows.ok()) return PrependLocation(rows.status(), table, ", ", name);
  return std::make_unique<ValueColumn>(*std::move(rows), converter, name.name, context);
}

}  // namespace sparseprep
