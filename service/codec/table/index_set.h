// Selects some of the elements of an Arrow buffer.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "sparseprep/allocator.h"
#include "sparseprep/array.h"

namespace sparseprep {

// A set of element indices, as ascending ranges that neither overlap nor touch.
class IndexSet {
 public:
  struct Range {
    int64_t first;
    int64_t end;
  };

  IndexSet() = default;
  // Selects the indices below `count`.
  explicit IndexSet(int64_t count) { Append(0, count); }

  // Selects the indices in [first, end) that are not below end_index().
  void Append(int64_t first, int64_t end);

  // Adds `offset` to every index.
  void Shift(int64_t offset);

  std::span<const Range> ranges() const { return {ranges_.data(), ranges_.size()}; }
  int64_t count() const { return count_; }
  // One more than the largest index, or 0 if there is none.
  int64_t end_index() const { return ranges_.empty() ? 0 : ranges_.back().end; }

 private:
  absl::InlinedVector<Range, 1> ranges_;
  int64_t count_ = 0;
};

// Element `source_index` of one array refers to `count` elements of another, from index `first`.
struct ElementReference {
  int64_t source_index;
  int64_t first;
  int64_t count;
};

// Returns the referenced elements, and changes each `first` to an index among those. It reorders
// `references`, in which no `first` may be negative and each `count` must be positive.
IndexSet CompactReferences(std::vector<ElementReference>& references);

// An empty `validity` bitmap has no nulls.
inline bool IsValidElement(const Array<char>& validity, int64_t index) {
  return validity.empty() || (validity[index / 8] >> (index % 8) & 1) != 0;
}

// Sets the `count` bits of `destination` from `destination_index` to those of `source` from
// `source_index`. It keeps the earlier bits of `destination`, and may change the later ones in its
// last byte.
void CopyBits(const char* source, int64_t source_index, int64_t count, char* destination,
              int64_t destination_index);

// These return the selected elements of `buffer`, as a view if possible, or an error if `buffer` is
// too small. `width` is the size of an element in bytes.
absl::StatusOr<Array<char>> SelectBits(const Array<char>& buffer, const IndexSet& selection,
                                       Allocator& allocator);
absl::StatusOr<Array<char>> SelectElements(const Array<char>& buffer, int64_t width,
                                           const IndexSet& selection, Allocator& allocator);

// Returns the offsets of the selected elements, starting at 0, and selects their contents in
// `contents`. Only the offsets at the ends of each range are validated.
absl::StatusOr<Array<char>> SelectOffsets(const Array<char>& buffer, int64_t width,
                                          const IndexSet& selection, IndexSet& contents,
                                          Allocator& allocator);

// Returns a writable copy of `buffer`.
Buffer<char> CopyBytes(const Array<char>& buffer, Allocator& allocator);

// Returns whether omitting the bytes or elements of `total_size` that are not among `used_size`
// saves enough to justify rewriting the references to them.
constexpr bool IsSavingLarge(int64_t total_size, int64_t used_size) {
  constexpr int64_t kMinSaving = 64;
  return total_size > used_size && total_size - used_size > used_size / 2 + kMinSaving;
}

}  // namespace sparseprep
