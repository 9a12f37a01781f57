// The sparse form of a tensor stores some elements and their delta-encoded indices. All other
// elements are zero.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "sparseprep/allocator.h"
#include "sparseprep/array.h"

namespace sparseprep {

template <class T>
struct SparseTensor {
  // Each stored element's index minus the previous one's; the first gap is an index. The tensor's
  // last element is always stored.
  Array<uint8_t> gaps;
  Array<T> values;
};

// Returns nullopt unless `elements` are sparse enough that the bytes saved outweigh the cost of
// decoding. T is int32_t or uint8_t.
template <class T>
std::optional<SparseTensor<T>> ToSparse(std::span<const T> elements, Allocator& allocator);

// `sparse.gaps` must not be empty. The result has up to 255 elements per gap.
absl::StatusOr<Array<int32_t>> ToDense(const SparseTensor<int32_t>& sparse, Allocator& allocator);

}  // namespace sparseprep
