#include "service/codec/table/index_set.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <type_traits>
#include <utility>

#include "core/base/status.h"
#include "service/codec/tensor/convert.h"
#include "service/codec/wire/rope.h"

namespace sparseprep {
namespace {

// A radix sort, because a comparison sort of a dictionary's indices takes longer than sending the
// entries that it saves.
void SortByFirst(std::vector<ElementReference>& references) {
  if (std::ranges::is_sorted(references, {}, &ElementReference::first)) return;
  const int64_t max_first = std::ranges::max(references, {}, &ElementReference::first).first;
  std::vector<ElementReference> sorted(references.size());
  for (int shift = 0; shift < 64 && (max_first >> shift) != 0; shift += 8) {
    const auto get_digit = [&](const ElementReference& reference) {
      return static_cast<uint8_t>(reference.first >> shift);
    };
    std::array<size_t, 256> offsets{};
    for (const ElementReference& reference : references) ++offsets[get_digit(reference)];
    std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), size_t{0});
    for (const ElementReference& reference : references) {
      sorted[offsets[get_digit(reference)]++] = reference;
    }
    references.swap(sorted);
  }
}

absl::Status MakeSmallBufferError(const Array<char>& buffer, const IndexSet& selection) {
  return MakeInvalidArgumentError("a buffer of ", buffer.size(), " bytes is too small for ",
                                  selection.end_index(), " elements");
}

template <class Offset>
absl::StatusOr<Array<char>> SelectOffsetsAs(const Array<char>& buffer, const IndexSet& selection,
                                            IndexSet& contents, Allocator& allocator) {
  using Unsigned = std::make_unsigned_t<Offset>;
  if (selection.count() == 0) return AsBytes(Array<Offset>{0});
  if (std::cmp_greater_equal(selection.end_index(), buffer.size() / sizeof(Offset))) {
    return MakeInvalidArgumentError("a buffer of ", buffer.size(),
                                    " bytes is too small for the offsets of ",
                                    selection.end_index(), " elements");
  }
  const char* offsets = buffer.data();
  const auto load = [offsets](int64_t index) {
    return LoadUnaligned<Offset>(offsets + index * sizeof(Offset));
  };
  Buffer<Unsigned> rebased;
  Unsigned* next = nullptr;
  for (const auto [first, end] : selection.ranges()) {
    const Offset first_offset = load(first);
    const Offset end_offset = load(end);
    if (first_offset < contents.end_index() || end_offset < first_offset) {
      return MakeInvalidArgumentError("offsets ", first, " and ", end, " are ", first_offset,
                                      " and ", end_offset,
                                      "; expected offsets that are ascending and not negative");
    }
    const auto shift = static_cast<Unsigned>(first_offset - contents.count());
    contents.Append(first_offset, end_offset);
    if (shift == 0 && selection.ranges().size() == 1) {
      return buffer.Slice(first * sizeof(Offset), (end - first + 1) * sizeof(Offset));
    }
    if (next == nullptr) {
      rebased = Buffer<Unsigned>(allocator, selection.count() + 1);
      next = rebased.data();
    }
    for (int64_t index = first; index < end; ++index) {
      *next++ = static_cast<Unsigned>(load(index)) - shift;
    }
  }
  rebased[selection.count()] = static_cast<Unsigned>(contents.count());
  return AsBytes(std::move(rebased).Finish());
}

}  // namespace

void IndexSet::Append(int64_t first, int64_t end) {
  first = std::max(first, end_index());
  if (first >= end) return;
  count_ += end - first;
  if (!ranges_.empty() && ranges_.back().end == first) {
    ranges_.back().end = end;
  } else {
    ranges_.push_back({first, end});
  }
}

void IndexSet::Shift(int64_t offset) {
  for (Range& range : ranges_) range = {range.first + offset, range.end + offset};
}

IndexSet CompactReferences(std::vector<ElementReference>& references) {
  SortByFirst(references);
  IndexSet selection;
  for (ElementReference& reference : references) {
    selection.Append(reference.first, reference.first + reference.count);
    // The reference starts in the last range.
    reference.first = selection.count() - (selection.end_index() - reference.first);
  }
  return selection;
}

void CopyBits(const char* source, int64_t source_index, int64_t count, char* destination,
              int64_t destination_index) {
  const auto* input = reinterpret_cast<const uint8_t*>(source);
  auto* output = reinterpret_cast<uint8_t*>(destination);
  // Each iteration writes one byte of `destination`.
  while (count > 0) {
    const int source_shift = static_cast<int>(source_index & 7);
    const int destination_shift = static_cast<int>(destination_index & 7);
    const int bit_count = static_cast<int>(std::min<int64_t>(count, 8 - destination_shift));
    unsigned bits = input[source_index >> 3];
    if (source_shift + bit_count > 8) bits |= unsigned{input[(source_index >> 3) + 1]} << 8;
    bits = (bits >> source_shift) << destination_shift;
    uint8_t& byte = output[destination_index >> 3];
    if (destination_shift != 0) bits |= byte & ((1U << destination_shift) - 1);
    byte = static_cast<uint8_t>(bits);
    source_index += bit_count;
    destination_index += bit_count;
    count -= bit_count;
  }
}

absl::StatusOr<Array<char>> SelectBits(const Array<char>& buffer, const IndexSet& selection,
                                       Allocator& allocator) {
  if (selection.count() == 0) return Array<char>();
  if ((selection.end_index() - 1) / 8 >= std::ssize(buffer)) {
    return MakeSmallBufferError(buffer, selection);
  }
  const size_t size = (selection.count() + 7) / 8;
  if (const int64_t first = selection.ranges().front().first;
      selection.ranges().size() == 1 && first % 8 == 0) {
    return buffer.Slice(first / 8, size);
  }
  Buffer<char> bits(allocator, size);
  int64_t bit_count = 0;
  for (const auto [first, end] : selection.ranges()) {
    CopyBits(buffer.data(), first, end - first, bits.data(), bit_count);
    bit_count += end - first;
  }
  return std::move(bits).Finish();
}

absl::StatusOr<Array<char>> SelectElements(const Array<char>& buffer, int64_t width,
                                           const IndexSet& selection, Allocator& allocator) {
  if (selection.count() == 0 || width == 0) return Array<char>();
  if (selection.end_index() > std::ssize(buffer) / width) {
    return MakeSmallBufferError(buffer, selection);
  }
  const size_t size = selection.count() * width;
  if (selection.ranges().size() == 1) {
    return buffer.Slice(selection.ranges().front().first * width, size);
  }
  Buffer<char> elements(allocator, size);
  char* next = elements.data();
  for (const auto [first, end] : selection.ranges()) {
    next = std::copy(buffer.data() + first * width, buffer.data() + end * width, next);
  }
  return std::move(elements).Finish();
}

absl::StatusOr<Array<char>> SelectOffsets(const Array<char>& buffer, int64_t width,
                                          const IndexSet& selection, IndexSet& contents,
                                          Allocator& allocator) {
  return width == 4 ? SelectOffsetsAs<int32_t>(buffer, selection, contents, allocator)
                    : SelectOffsetsAs<int64_t>(buffer, selection, contents, allocator);
}

Buffer<char> CopyBytes(const Array<char>& buffer, Allocator& allocator) {
  Buffer<char> copy(allocator, buffer.size());
  std::ranges::copy(buffer, copy.data());
  return copy;
}

}  // namespace sparseprep
