#include "core/columns/column_rows.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/columns/presence.h"
#include "core/ir/row_chunk.h"
#include "core/simd/tile.h"

namespace sparseprep {
namespace {

using Kind = ArrowType::Kind;
using Segment = ColumnRows::Segment;

bool IsList(ArrowType type) {
  return type.kind == Kind::kList || type.kind == Kind::kListView || type.kind == Kind::kMap ||
         type.kind == Kind::kFixedList;
}

// Returns the index of the keys among the two fields of a map's entries, or nullopt for another
// list.
std::optional<size_t> FindMapKeyField(const ArrayView& list) {
  const ColumnChunk& entries = list.chunk->children.front();
  if (entries.format != "+s" || entries.children.size() != 2) return std::nullopt;
  if (list.type.kind == Kind::kMap) return 0;
  for (const size_t field : {0, 1}) {
    if (entries.children[field].name == "key" && entries.children[1 - field].name == "value") {
      return field;
    }
  }
  return std::nullopt;
}

bool HaveSameType(const ArrayView& a, const ArrayView& b) {
  return a.chunk->format == b.chunk->format && a.encoding == b.encoding &&
         (!a.inner || HaveSameType(*a.inner, *b.inner));
}

int CountEncodings(const ArrayView& view) {
  return view.inner ? 1 + CountEncodings(*view.inner) : 0;
}

// A list's range of elements. A negative number in the array is a very large one here.
struct ElementRange {
  uint64_t start;
  uint64_t length;
};

// Calls `visit` with a function that returns a list's range, given its index plus the offset.
template <class Visit>
int64_t VisitListRanges(const ArrayView& list, Visit visit) {
  const char* data = list.data;
  const auto visit_offsets = [&]<class Offset>(Offset) {
    const auto load = [](const char* buffer, int64_t index) -> uint64_t {
      return LoadElementOnce<Offset>(buffer, index);
    };
    if (list.type.kind == Kind::kListView) {
      return visit([=, sizes = list.chunk->buffers[2].data()](int64_t index) {
        return ElementRange{load(data, index), load(sizes, index)};
      });
    }
    return visit([=](int64_t index) {
      const uint64_t start = load(data, index);
      return ElementRange{start, load(data, index + 1) - start};
    });
  };
  if (list.type.kind != Kind::kFixedList) {
    return list.type.width == 4 ? visit_offsets(int32_t{}) : visit_offsets(int64_t{});
  }
  return visit([width = static_cast<uint64_t>(list.type.width)](int64_t index) {
    uint64_t start = 0;
    return ElementRange{__builtin_mul_overflow(index, width, &start) ? UINT64_MAX : start, width};
  });
}

// Sets the lengths and starts of the segment's rows, which are the lists of `view`.
absl::Status ReadLists(const ArrayView& view, Segment& segment, ColumnRows& rows) {
  const ArrayView& list = view.GetPlain();
  const auto element_count = static_cast<uint64_t>(segment.elements.length);
  int64_t position_count = 0;
  std::optional<uint64_t> previous_end;
  uint8_t present[kTileSize];
  int64_t present_rows[kTileSize];
  int64_t list_indices[kTileSize];
  for (int64_t first = 0; first < view.length; first += kTileSize) {
    const int64_t tile_size = std::min(kTileSize, view.length - first);
    Selection tile{.first = first, .count = tile_size};
    int32_t* lengths = rows.lengths.data() + segment.first_row;
    int64_t* starts = rows.starts.data() + segment.first_row;
    if (MayHaveAbsentElements(view)) {
      MarkPresent(view, tile, present);
      tile = SelectByMask(present, tile_size, present_rows).Shift(first);
      std::fill_n(lengths + first, tile_size, 0);
      std::fill_n(starts + first, tile_size, 0);
      rows.null_row_count += tile_size - tile.count;
    }
    const Selection lists = ResolveElements(view, tile, list_indices).Shift(list.offset);
    const auto read_tile = [&](auto get_range) {
      return lists.ForEach([&](int64_t i, int64_t index) {
        const auto [start, length] = get_range(index);
        if (start > element_count || length > element_count - start) return false;
        // The caller rejects a column that has this many positions, so none is ever read.
        position_count += static_cast<int64_t>(std::min<uint64_t>(length, kMaxElements + 1));
        lengths[tile[i]] = static_cast<int32_t>(length);
        starts[tile[i]] = static_cast<int64_t>(start);
        if (length == 0) return true;
        if (!previous_end) segment.first_element = static_cast<int64_t>(start);
        segment.is_contiguous &= start == previous_end.value_or(start);
        previous_end = start + length;
        return true;
      });
    };
    const int64_t valid_count = lists.count > 0 ? VisitListRanges(list, read_tile) : 0;
    if (valid_count < tile.count) {
      return PrependLocation(
          MakeMalformedArrayError("the list's index or offsets are out of range"), ", ",
          RowLabel{segment.first_row + tile[valid_count]}, ": ");
    }
  }
  rows.position_count += position_count;
  return absl::OkStatus();
}

absl::StatusOr<ArrayView> CreateElementView(const ArrayView& view, MapField field) {
  const ArrayView& list = view.GetPlain();
  if (list.chunk->children.size() != 1) return MakeMalformedArrayError("a list needs 1 child");
  const ColumnChunk& child = list.chunk->children.front();
  const int depth = CountEncodings(view) + 1;
  const std::optional<size_t> key_field = FindMapKeyField(list);
  if (!key_field) return CreateArrayView(child, depth);
  return CreateFieldView(child, field == MapField::kKey ? *key_field : 1 - *key_field, depth);
}

// Sets the types and row ranges of the segments. Returns the view of each chunk that has lists.
absl::StatusOr<std::vector<ArrayView>> CreateSegments(std::span<const ColumnChunk> chunks,
                                                      int64_t row_count, MapField field,
                                                      ColumnRows& rows) {
  std::vector<ArrayView> lists;
  rows.segments.reserve(chunks.size());
  int64_t first_row = 0;
  for (const ColumnChunk& chunk : chunks) {
    SP_ASSIGN_OR_RETURN(ArrayView view, CreateArrayView(chunk, /*depth=*/0));
    Segment& segment =
        rows.segments.emplace_back(Segment{.first_row = first_row, .row_count = chunk.length});
    if (IsList(view.GetPlain().type)) {
      SP_ASSIGN_OR_RETURN(segment.elements, CreateElementView(view, field));
      rows.is_scalar = false;
      rows.is_map = FindMapKeyField(view.GetPlain()).has_value();
      lists.push_back(std::move(view));
    } else {
      segment.elements = std::move(view);
    }
    if (rows.segments.size() > 1 &&
        (!HaveSameType(segment.elements, rows.segments.front().elements) ||
         (!lists.empty() &&
          (lists.size() < rows.segments.size() || !HaveSameType(lists.back(), lists.front()))))) {
      return MakeInvalidArgumentError("its chunks differ in type");
    }
    first_row += chunk.length;
    if (first_row > row_count) break;
  }
  if (first_row != row_count) {
    return MakeInvalidArgumentError("has ", first_row > row_count ? "at least " : "", first_row,
                                    " rows; expected ", row_count, ", the table's row count");
  }
  return lists;
}

}  // namespace

size_t ColumnRows::FindSegment(int64_t row) const {
  return std::ranges::upper_bound(segments, row, {}, &Segment::first_row) - segments.begin() - 1;
}

bool ColumnRows::TryClearRow(int64_t row, Allocator& allocator) {
  if (!is_scalar) return false;
  Segment& segment = segments[FindSegment(row)];
  uint8_t present = 0;
  MarkPresent(segment.elements, {.first = row - segment.first_row, .count = 1}, &present);
  if (present != 0) return false;
  if (starts.size() == 0) {
    starts = Buffer<int64_t>(allocator, lengths.size());
    lengths = Buffer<int32_t>(allocator, lengths.size());
    std::ranges::fill(lengths.span(), 1);
  }
  if (std::exchange(segment.is_contiguous, false)) {
    std::ranges::iota(starts.span().subspan(segment.first_row, segment.row_count), 0);
  }
  lengths[row] = 0;
  --position_count;
  ++null_row_count;
  return true;
}

absl::Status CheckPositionCount(int64_t position_count) {
  if (position_count <= kMaxElements) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(": has more than ", kMaxElements, " values, the limit for one column"));
}

absl::StatusOr<ColumnRows> LoadColumnRows(std::span<const ColumnChunk> chunks,
                                          const Buffer<int32_t>& ones, MapField field,
                                          ByteBudget& budget, Allocator& allocator) {
  const int64_t row_count = std::ssize(ones);
  ColumnRows rows;
  const absl::StatusOr<std::vector<ArrayView>> lists =
      CreateSegments(chunks, row_count, field, rows);
  if (!lists.ok()) return PrependContext(lists.status(), ": ");
  if (!budget.Consume(row_count * kBytesPerPosition))
    return PrependContext(budget.MakeError(), ": ");
  if (rows.is_scalar) {
    rows.lengths = ones;
    rows.position_count = row_count;
    return rows;
  }

  rows.lengths = Buffer<int32_t>(allocator, row_count);
  rows.starts = Buffer<int64_t>(allocator, row_count);
  for (size_t i = 0; i < lists->size(); ++i) {
    SP_RETURN_IF_ERROR(ReadLists((*lists)[i], rows.segments[i], rows));
  }
  if (std::ranges::all_of(rows.segments, &Segment::is_contiguous)) rows.starts = {};
  SP_RETURN_IF_ERROR(CheckPositionCount(rows.position_count));
  if (!budget.Consume(std::max<int64_t>(rows.position_count - row_count, 0) * kBytesPerPosition)) {
    return PrependContext(budget.MakeError(), ": ");
  }
  return rows;
}

}  // namespace sparseprep
