#include "service/codec/table/trim_chunk.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>
#include <vector>

#include "core/base/arrow_type.h"
#include "core/base/status.h"
#include "service/codec/table/index_set.h"
#include "service/codec/table/integers.h"
#include "service/codec/table/table_checks.h"
#include "service/codec/table/trim_views.h"

namespace sparseprep {
namespace {

using Kind = ArrowType::Kind;

// A dictionary is compacted if it has more than this many entries for each index. Compacting costs
// about as much for an index as sending and converting this many entries does.
constexpr int64_t kMaxDictionaryEntriesPerIndex = 4;

// Builds the array that has the selected elements of `source`.
class ChunkTrimmer {
 public:
  // `selection` has logical indices, to which `source.offset` is not yet added.
  static absl::StatusOr<ColumnChunk> Trim(const ColumnChunk& source, IndexSet selection, int depth,
                                          Kind parent_kind, Allocator& allocator) {
    SP_RETURN_IF_ERROR(CheckColumnDepth(depth));
    if (source.length < 0 || source.offset < 0 || source.length > INT64_MAX - source.offset) {
      return MakeInvalidArgumentError("an array has length ", source.length, " and offset ",
                                      source.offset, "; expected a valid range");
    }
    if (selection.end_index() > source.length) {
      return MakeInvalidArgumentError("a child array has length ", source.length,
                                      "; expected at least ", selection.end_index());
    }
    selection.Shift(source.offset);
    ChunkTrimmer trimmer(source, selection, depth, allocator);
    SP_RETURN_IF_ERROR(trimmer.AddValidity());
    SP_RETURN_IF_ERROR(source.dictionary ? trimmer.AddDictionary()
                                         : trimmer.AddContents(parent_kind));
    return std::move(trimmer.result_);
  }

 private:
  ChunkTrimmer(const ColumnChunk& source, const IndexSet& selection, int depth,
               Allocator& allocator)
      : source_(source),
        type_(ParseArrowFormat(source.format)),
        selection_(selection),
        depth_(depth),
        allocator_(allocator),
        result_{.format = source.format, .length = selection.count()} {}

  absl::Status CheckLayout(size_t buffer_count, size_t child_count) const {
    const bool has_buffers = source_.buffers.size() >= buffer_count || source_.length == 0;
    if (has_buffers && source_.children.size() >= child_count) return absl::OkStatus();
    return MakeInvalidArgumentError("an array of format ", Quote(source_.format), " has ",
                                    source_.buffers.size(), " buffers and ",
                                    source_.children.size(), " children; expected ", buffer_count,
                                    " and ", child_count);
  }

  // An empty array may omit its buffers.
  const Array<char>& GetBuffer(size_t index) const {
    static const Array<char> empty;
    return index < source_.buffers.size() ? source_.buffers[index] : empty;
  }

  absl::Status AddBuffer(absl::StatusOr<Array<char>> buffer) {
    if (!buffer.ok()) return buffer.status();
    result_.buffers.push_back(*std::move(buffer));
    return absl::OkStatus();
  }

  absl::Status AddChild(size_t index, IndexSet selection) {
    const ColumnChunk& source = source_.children[index];
    SP_ASSIGN_OR_RETURN(ColumnChunk child,
                        Trim(source, std::move(selection), depth_ + 1, type_.kind, allocator_));
    if (type_.kind == Kind::kStruct) child.name = source.name;
    result_.children.push_back(std::move(child));
    return absl::OkStatus();
  }

  absl::StatusOr<Array<char>> SelectFromBuffer(size_t index, int64_t width) const {
    return SelectElements(GetBuffer(index), width, selection_, allocator_);
  }

  absl::Status AddValidity() {
    if (!type_.has_validity) return absl::OkStatus();
    result_.buffers.reserve(3);
    if (GetBuffer(0).empty()) return AddBuffer(Array<char>());
    return AddBuffer(SelectBits(GetBuffer(0), selection_, allocator_));
  }

  absl::Status AddContents(Kind parent_kind) {
    switch (type_.kind) {
      case Kind::kBoolean:
        SP_RETURN_IF_ERROR(CheckLayout(2, 0));
        return AddBuffer(SelectBits(GetBuffer(1), selection_, allocator_));
      case Kind::kSigned:
      case Kind::kUnsigned:
      case Kind::kFloat:
      case Kind::kDecimal:
      case Kind::kFixedBinary:
        SP_RETURN_IF_ERROR(CheckLayout(2, 0));
        return AddBuffer(SelectFromBuffer(1, type_.width));
      case Kind::kBinary:
      case Kind::kList:
      case Kind::kMap:
        return AddOffsetsAndContents();
      case Kind::kBinaryView:
        return AddViews();
      case Kind::kListView:
        return AddListViews();
      case Kind::kFixedList:
        return AddFixedLists();
      case Kind::kStruct:
        return AddMapEntries(parent_kind);
      case Kind::kRunEnd:
        return AddRuns();
      case Kind::kNull:
      case Kind::kOther:
        break;
    }
    return absl::OkStatus();
  }

  absl::Status AddOffsetsAndContents() {
    const bool is_binary = type_.kind == Kind::kBinary;
    SP_RETURN_IF_ERROR(is_binary ? CheckLayout(3, 0) : CheckLayout(2, 1));
    IndexSet contents;
    SP_RETURN_IF_ERROR(
        AddBuffer(SelectOffsets(GetBuffer(1), type_.width, selection_, contents, allocator_)));
    if (!is_binary) return AddChild(0, std::move(contents));
    return AddBuffer(SelectElements(GetBuffer(2), 1, contents, allocator_));
  }

  absl::Status AddViews() {
    SP_RETURN_IF_ERROR(CheckLayout(2, 0));
    SP_ASSIGN_OR_RETURN(const Array<char> views, SelectFromBuffer(1, kViewBytes));
    result_.buffers = TrimViews(result_.buffers[0], views,
                                std::span(source_.buffers) | std::views::drop(2), allocator_);
    return absl::OkStatus();
  }

  absl::Status AddListViews() {
    SP_RETURN_IF_ERROR(CheckLayout(3, 1));
    SP_RETURN_IF_ERROR(AddBuffer(SelectFromBuffer(1, type_.width)));
    SP_RETURN_IF_ERROR(AddBuffer(SelectFromBuffer(2, type_.width)));
    const int64_t child_length = source_.children[0].length;
    Buffer<char> offsets = CopyBytes(result_.buffers[1], allocator_);
    std::vector<ElementReference> references;
    for (int64_t index = 0; index < result_.length; ++index) {
      const int64_t first = LoadIntegerOfType(offsets.data(), index, type_);
      const int64_t count = LoadIntegerOfType(result_.buffers[2].data(), index, type_);
      // An invalid list keeps its offset, which is also invalid for fewer elements.
      if (first < 0 || count < 0 || first > child_length || count > child_length - first) continue;
      StoreIntegerOfType(offsets.data(), index, type_, 0);
      if (count > 0 && IsValidElement(result_.buffers[0], index)) {
        references.push_back({.source_index = index, .first = first, .count = count});
      }
    }
    IndexSet contents = CompactReferences(references);
    if (!IsSavingLarge(child_length, contents.count())) return AddChild(0, IndexSet(child_length));
    ReplaceReferences(std::move(offsets), references);
    return AddChild(0, std::move(contents));
  }

  absl::Status AddFixedLists() {
    SP_RETURN_IF_ERROR(CheckLayout(1, 1));
    if (type_.width > 0 && selection_.end_index() > INT64_MAX / type_.width) {
      return MakeInvalidArgumentError(selection_.end_index(), " lists of ", type_.width,
                                      " elements overflow int64");
    }
    IndexSet contents;
    for (const auto [first, end] : selection_.ranges()) {
      contents.Append(first * type_.width, end * type_.width);
    }
    return AddChild(0, std::move(contents));
  }

  // No feature takes a struct other than the entries of a map.
  absl::Status AddMapEntries(Kind parent_kind) {
    const std::vector<ColumnChunk>& fields = source_.children;
    const auto has_field = [&](const char* name) {
      return std::ranges::contains(fields, name, &ColumnChunk::name);
    };
    if (fields.size() != 2 ||
        (parent_kind != Kind::kMap && !(has_field("key") && has_field("value")))) {
      return absl::OkStatus();
    }
    SP_RETURN_IF_ERROR(AddChild(0, selection_));
    return AddChild(1, selection_);
  }

  absl::Status AddRuns() {
    SP_RETURN_IF_ERROR(CheckLayout(0, 2));
    const ColumnChunk& run_ends = source_.children[0];
    const ArrowType end_type = ParseArrowFormat(run_ends.format);
    if (end_type.kind != Kind::kSigned || run_ends.dictionary) {
      return MakeInvalidArgumentError("run ends have format ", Quote(run_ends.format),
                                      "; expected signed integers");
    }
    // The validity bitmap is omitted, because run ends are never null.
    ColumnChunk all_ends = run_ends;
    if (!all_ends.buffers.empty()) all_ends.buffers[0] = {};
    SP_ASSIGN_OR_RETURN(
        all_ends, Trim(all_ends, IndexSet(run_ends.length), depth_ + 1, type_.kind, allocator_));
    const auto get_end = [&](int64_t run) {
      return run < all_ends.length ? LoadIntegerOfType(all_ends.buffers[1].data(), run, end_type)
                                   : -1;
    };

    IndexSet runs;
    std::vector<int64_t> new_ends;
    int64_t element_count = 0;
    int64_t run = 0;
    for (auto [first, end] : selection_.ranges()) {
      const auto later_runs = std::views::iota(run, all_ends.length);
      run += std::ranges::upper_bound(later_runs, first, {}, get_end) - later_runs.begin();
      for (;; ++run) {
        const int64_t run_end = std::min(get_end(run), end);
        if (run_end <= first) {
          return MakeInvalidArgumentError("run ends are not ascending, or do not reach ", end);
        }
        element_count += run_end - std::exchange(first, run_end);
        runs.Append(run, run + 1);
        new_ends.resize(runs.count());
        new_ends.back() = element_count;
        if (first == end) break;
      }
    }
    Buffer<char> buffer(allocator_, new_ends.size() * end_type.width);
    for (int64_t index = 0; index < runs.count(); ++index) {
      StoreIntegerOfType(buffer.data(), index, end_type, new_ends[index]);
    }
    result_.children.push_back({.format = run_ends.format,
                                .length = runs.count(),
                                .buffers = {Array<char>(), std::move(buffer).Finish()}});
    return AddChild(1, std::move(runs));
  }

  absl::Status AddDictionary() {
    if (type_.kind != Kind::kSigned && type_.kind != Kind::kUnsigned) {
      return MakeInvalidArgumentError("dictionary indices have format ", Quote(source_.format),
                                      "; expected integers");
    }
    SP_RETURN_IF_ERROR(CheckLayout(2, 0));
    SP_RETURN_IF_ERROR(AddBuffer(SelectFromBuffer(1, type_.width)));
    const int64_t entry_count = source_.dictionary->length;
    IndexSet entries(entry_count);
    if (entry_count / kMaxDictionaryEntriesPerIndex > result_.length) {
      Buffer<char> indices = CopyBytes(result_.buffers[1], allocator_);
      std::vector<ElementReference> references;
      references.reserve(result_.length);
      for (int64_t index = 0; index < result_.length; ++index) {
        const int64_t entry = LoadIntegerOfType(indices.data(), index, type_);
        if (entry >= 0 && entry < entry_count && IsValidElement(result_.buffers[0], index)) {
          references.push_back({.source_index = index, .first = entry, .count = 1});
        }
      }
      entries = CompactReferences(references);
      ReplaceReferences(std::move(indices), references);
    }
    SP_ASSIGN_OR_RETURN(ColumnChunk dictionary, Trim(*source_.dictionary, std::move(entries),
                                                     depth_ + 1, type_.kind, allocator_));
    result_.dictionary = std::make_shared<const ColumnChunk>(std::move(dictionary));
    return absl::OkStatus();
  }

  // Stores `references` in `integers`, which then replace the result's indices or offsets.
  void ReplaceReferences(Buffer<char> integers, std::span<const ElementReference> references) {
    for (const ElementReference& reference : references) {
      StoreIntegerOfType(integers.data(), reference.source_index, type_, reference.first);
    }
    result_.buffers[1] = std::move(integers).Finish();
  }

  const ColumnChunk& source_;
  const ArrowType type_;
  // Indices into the buffers of `source_`.
  const IndexSet& selection_;
  const int depth_;
  Allocator& allocator_;
  ColumnChunk result_;
};

}  // namespace

absl::StatusOr<ColumnChunk> TrimChunk(const ColumnChunk& chunk, Allocator& allocator) {
  return ChunkTrimmer::Trim(chunk, IndexSet(chunk.length), /*depth=*/1, Kind::kOther, allocator);
}

}  // namespace sparseprep
