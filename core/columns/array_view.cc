#include "core/columns/array_view.h"

#include <algorithm>
#include <string>

#include "core/base/status.h"

namespace sparseprep {
namespace {

using Kind = ArrowType::Kind;
using Encoding = ArrayView::Encoding;

// Keeps sums of lengths and offsets far from overflow.
constexpr int64_t kMaxArrayLength = int64_t{1} << 56;

// Checks that buffer `index` has `count` elements of `width` bytes.
absl::Status CheckBuffer(const ColumnChunk& chunk, size_t index, int64_t count, int64_t width) {
  if (index >= chunk.buffers.size()) {
    return MakeMalformedArrayError(absl::StrCat("format ", Quote(chunk.format), " needs ",
                                                index + 1, " buffers, but has ",
                                                chunk.buffers.size()));
  }
  const int64_t size = std::ssize(chunk.buffers[index]);
  int64_t required_size = 0;
  if (!__builtin_mul_overflow(count, width, &required_size) && size >= required_size)
    return absl::OkStatus();
  return MakeMalformedArrayError(absl::StrCat("buffer ", index, " has ", size, " bytes; expected ",
                                              count, " elements of ", width, " bytes"));
}

absl::Status CheckDataBuffers(const ColumnChunk& chunk, ArrowType type) {
  const int64_t end = chunk.offset + chunk.length;
  switch (type.kind) {
    case Kind::kBoolean:
      return CheckBuffer(chunk, 1, (end + 7) / 8, 1);
    case Kind::kSigned:
    case Kind::kUnsigned:
    case Kind::kFloat:
    case Kind::kDecimal:
    case Kind::kFixedBinary:
      return CheckBuffer(chunk, 1, end, type.width);
    case Kind::kBinary:
      SP_RETURN_IF_ERROR(CheckBuffer(chunk, 2, 0, 1));
      [[fallthrough]];
    case Kind::kList:
    case Kind::kMap:
      return CheckBuffer(chunk, 1, end + 1, type.width);
    case Kind::kBinaryView:
      return CheckBuffer(chunk, 1, end, kViewBytes);
    case Kind::kListView:
      SP_RETURN_IF_ERROR(CheckBuffer(chunk, 2, end, type.width));
      return CheckBuffer(chunk, 1, end, type.width);
    default:
      return absl::OkStatus();
  }
}

absl::Status SetInner(ArrayView& view, Encoding encoding, const ColumnChunk& inner, int depth) {
  SP_ASSIGN_OR_RETURN(ArrayView inner_view, CreateArrayView(inner, depth + 1));
  view.encoding = encoding;
  view.inner = std::make_unique<ArrayView>(std::move(inner_view));
  return absl::OkStatus();
}

absl::Status SetRunEnds(ArrayView& view, int depth) {
  const std::vector<ColumnChunk>& children = view.chunk->children;
  if (children.size() != 2) return MakeMalformedArrayError("a run-end array needs 2 children");
  SP_ASSIGN_OR_RETURN(const ArrayView run_ends, CreateArrayView(children[0], depth + 1));
  if (run_ends.type.kind != Kind::kSigned || run_ends.inner) {
    return MakeMalformedArrayError("its run ends are not signed integers");
  }
  SP_RETURN_IF_ERROR(SetInner(view, Encoding::kRunEnd, children[1], depth));
  view.type = run_ends.type;
  view.run_count = std::min(run_ends.length, view.inner->length);
  if (view.run_count > 0) view.data = run_ends.data + run_ends.offset * run_ends.type.width;
  return absl::OkStatus();
}

template <class Index>
void DecodeDictionary(const ArrayView& view, Selection elements, int64_t* indices) {
  const char* data = view.data;
  const auto entry_count = static_cast<uint64_t>(view.inner->length);
  elements.ForEach([&](int64_t i, int64_t element) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 indices are numbers.
    const auto index = static_cast<int64_t>(LoadElementOnce<Index>(data, element));
    indices[i] = static_cast<uint64_t>(index) < entry_count ? index : -1;
    return true;
  });
}

template <class RunEnd>
void DecodeRunEnds(const ArrayView& view, Selection elements, int64_t* indices) {
  const auto ends_after = [&](int64_t run, int64_t element) {
    return static_cast<int64_t>(LoadElement<RunEnd>(view.data, run)) > element;
  };
  int64_t run = view.run_count;
  int64_t previous = 0;
  elements.ForEach([&](int64_t i, int64_t element) {
    if (element < previous || run == view.run_count || !ends_after(run, element)) {
      // std::partition_point requires sorted run ends, which nothing guarantees.
      run = 0;
      for (int64_t end = view.run_count; run < end;) {
        const int64_t middle = run + (end - run) / 2;
        if (ends_after(middle, element)) {
          end = middle;
        } else {
          run = middle + 1;
        }
      }
    }
    previous = element;
    indices[i] = run < view.run_count ? run : -1;
    return true;
  });
}

}  // namespace

absl::Status MakeMalformedArrayError(std::string_view cause) {
  return MakeInvalidArgumentError("the Arrow array is malformed: ", std::string(cause));
}

absl::StatusOr<ArrayView> CreateArrayView(const ColumnChunk& chunk, int depth) {
  if (depth >= kMaxColumnDepth) {
    return MakeInvalidArgumentError("its arrays are nested more than ", kMaxColumnDepth, " deep");
  }
  if (std::min(chunk.length, chunk.offset) < 0 ||
      std::max(chunk.length, chunk.offset) > kMaxArrayLength) {
    return MakeMalformedArrayError(
        absl::StrCat("its length is ", chunk.length, " and its offset is ", chunk.offset));
  }
  ArrayView view{.chunk = &chunk,
                 .type = ParseArrowFormat(chunk.format),
                 .length = chunk.length,
                 .offset = chunk.offset};
  if (chunk.length > 0) {
    SP_RETURN_IF_ERROR(CheckDataBuffers(chunk, view.type));
    if (chunk.buffers.size() > 1) view.data = chunk.buffers[1].data();
    if (view.type.has_validity && !chunk.buffers.empty() && !chunk.buffers[0].empty()) {
      SP_RETURN_IF_ERROR(CheckBuffer(chunk, 0, (chunk.offset + chunk.length + 7) / 8, 1));
      view.validity = chunk.buffers[0].data();
    }
  }
  if (chunk.dictionary) {
    if (view.type.kind != Kind::kSigned && view.type.kind != Kind::kUnsigned) {
      return MakeMalformedArrayError("its dictionary indices are not integers");
    }
    SP_RETURN_IF_ERROR(SetInner(view, Encoding::kDictionary, *chunk.dictionary, depth));
  } else if (view.type.kind == Kind::kRunEnd) {
    SP_RETURN_IF_ERROR(SetRunEnds(view, depth));
  }
  return view;
}

absl::StatusOr<ArrayView> CreateFieldView(const ColumnChunk& chunk, size_t field, int depth) {
  SP_ASSIGN_OR_RETURN(ArrayView view, CreateArrayView(chunk, depth));
  SP_RETURN_IF_ERROR(SetInner(view, Encoding::kField, chunk.children[field], depth));
  if (view.length > 0 && view.inner->length < view.offset + view.length) {
    return MakeMalformedArrayError("a struct is longer than its field");
  }
  return view;
}

void DecodeIndices(const ArrayView& view, Selection elements, int64_t* indices) {
  VisitIntegerType(view.type, [&]<class T>(T) {
    if (view.encoding == Encoding::kDictionary) {
      DecodeDictionary<T>(view, elements.Shift(view.offset), indices);
    } else {
      DecodeRunEnds<T>(view, elements.Shift(view.offset), indices);
    }
  });
}

Selection ResolveElements(const ArrayView& view, Selection elements, int64_t* buffer) {
  if (view.encoding == Encoding::kPlain) return elements;
  if (view.encoding == Encoding::kField) {
    return ResolveElements(*view.inner, elements.Shift(view.offset), buffer);
  }
  DecodeIndices(view, elements, buffer);
  const int64_t count = std::find(buffer, buffer + elements.count, -1) - buffer;
  return ResolveElements(*view.inner, {.count = count, .offsets = buffer}, buffer);
}

}  // namespace sparseprep
