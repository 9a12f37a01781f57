#include "service/codec/tensor/sparse.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "core/base/status.h"
#include "service/codec/tensor/convert.h"

namespace sparseprep {
namespace {

constexpr size_t kBlockSize = 64;
constexpr size_t kMaxGap = std::numeric_limits<uint8_t>::max();

// A stored element takes two bytes, so this ratio limits a tensor to a third of its dense size.
constexpr size_t kMinSparsityRatio = 6;
constexpr size_t kMinElementCount = 16384;

// Estimates the density from a sample, so that dense tensors skip an encoding pass that would fail.
template <class T>
bool IsLikelySparse(std::span<const T> elements) {
  // The count is prime, so that the samples do not all come from the same key of each shard.
  constexpr size_t kSampleCount = 61;
  constexpr size_t kSampleLength = 16;
  size_t nonzero_count = 0;
  for (size_t sample_index = 0; sample_index < kSampleCount; ++sample_index) {
    const auto sample =
        elements.subspan(elements.size() / kSampleCount * sample_index, kSampleLength);
    nonzero_count += kSampleLength - std::ranges::count(sample, 0);
  }
  return nonzero_count * (kMinSparsityRatio - 2) <= kSampleCount * kSampleLength;
}

// Returns a mask in which bit i is set if block[i] is nonzero.
template <class T>
uint64_t ComputeNonzeroMask(const T* block) {
  std::array<char, kBlockSize> flags;
  for (size_t i = 0; i < kBlockSize; ++i) flags[i] = static_cast<char>(block[i] != 0);
  // The product gathers the low bit of each of eight bytes into its top byte.
  constexpr uint64_t kGatherMultiplier = 0x0102040810204080;
  uint64_t bits = 0;
  for (size_t i = 0; i < kBlockSize; i += 8) {
    bits |= (LoadUnaligned<uint64_t>(&flags[i]) * kGatherMultiplier >> 56) << i;
  }
  return bits;
}

}  // namespace

template <class T>
std::optional<SparseTensor<T>> ToSparse(std::span<const T> elements, Allocator& allocator) {
  if (elements.size() < kMinElementCount || !IsLikelySparse(elements)) return std::nullopt;
  const size_t max_count = elements.size() / kMinSparsityRatio;
  Buffer<uint8_t> gap_buffer(allocator, max_count + kBlockSize);
  Buffer<T> value_buffer(allocator, max_count + kBlockSize);
  uint8_t* const gaps = gap_buffer.data();
  T* const values = value_buffer.data();
  size_t count = 0;
  size_t previous_index = 0;
  const auto append_element = [&](size_t index) {
    gaps[count] = static_cast<uint8_t>(index - previous_index);
    values[count++] = elements[index];
    previous_index = index;
  };

  size_t first = 0;
  for (; first + kBlockSize < elements.size(); first += kBlockSize) {
    // A zero is stored if the gap to an element of the next block could otherwise exceed kMaxGap.
    const bool needs_filler = first + kBlockSize - previous_index > kMaxGap;
    uint64_t bits = ComputeNonzeroMask(&elements[first]) | static_cast<uint64_t>(needs_filler);
    for (; bits != 0; bits &= bits - 1) append_element(first + std::countr_zero(bits));
    if (count > max_count) return std::nullopt;
  }
  for (; first < elements.size(); ++first) append_element(first);
  return SparseTensor<T>{.gaps = std::move(gap_buffer).Finish().Slice(0, count),
                         .values = std::move(value_buffer).Finish().Slice(0, count)};
}

template std::optional<SparseTensor<int32_t>> ToSparse(std::span<const int32_t>, Allocator&);
template std::optional<SparseTensor<uint8_t>> ToSparse(std::span<const uint8_t>, Allocator&);

absl::StatusOr<Array<int32_t>> ToDense(const SparseTensor<int32_t>& sparse, Allocator& allocator) {
  const auto& [gaps, values] = sparse;
  if (gaps.size() != values.size()) {
    return MakeInvalidArgumentError("there are ", gaps.size(), " gaps for ", values.size(),
                                    " elements");
  }
  Buffer<int32_t> dense(allocator, std::accumulate(gaps.begin(), gaps.end(), size_t{1}));
  // Zeroing just ahead of the writes loads each cache line from memory only once.
  constexpr size_t kZeroFillBlockSize = 4096;
  size_t zeroed_count = 0;
  size_t index = 0;
  for (size_t i = 0; i < gaps.size(); ++i) {
    index += gaps[i];
    if (index >= zeroed_count) {
      const size_t count = std::min(kZeroFillBlockSize, dense.size() - zeroed_count);
      std::fill_n(dense.data() + zeroed_count, count, 0);
      zeroed_count += count;
    }
    dense[index] = values[i];
  }
  return std::move(dense).Finish();
}

}  // namespace sparseprep
