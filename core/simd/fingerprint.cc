// Most rows are short, so branches on their length dominate the cost. On targets with wide vectors
// a row is therefore read in whole blocks, and the excess lanes are masked off.
#include "core/simd/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <random>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/fingerprint.cc"
#include "hwy/foreach_target.h"

#include "core/base/bits.h"
#include "core/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockSize = 32;

// A row of ids or weights, as 32-bit words.
struct RowWords {
  const uint32_t* first;
  int64_t count;
  // Whether the row can be read in whole blocks without exceeding its source.
  bool padded;
};

class WordColumn {
 public:
  WordColumn(const RowChunk& chunk, Column column)
      : chunk_(chunk),
        words_(static_cast<const uint32_t*>(column.address())),
        shift_(column.wide() ? 1 : 0),
        size_(chunk.source->id_count << shift_) {}

  HWY_INLINE RowWords GetRow(int32_t row) const {
    const int64_t start = int64_t{chunk_.GetRowStart(row)} << shift_;
    const int64_t count = int64_t{chunk_.lengths[row]} << shift_;
    return {.first = words_ + start, .count = count, .padded = start + count + kBlockSize <= size_};
  }

 private:
  const RowChunk chunk_;
  const uint32_t* words_;
  int shift_;
  int64_t size_;
};

HWY_NOINLINE uint64_t HashBytes(RowWords row, const HashSeed& seed) {
  return XXH3_64bits_withSecret(row.first, row.count * sizeof(uint32_t), seed.data(), 192);
}

// Compares `count` words in overlapping vectors of up to kStep words. Requires count >= kStep.
template <size_t kStep>
HWY_INLINE bool AreVectorsEqual(const uint32_t* a, const uint32_t* b, int64_t count) {
  const hn::CappedTag<uint32_t, kStep> d;
  auto differences = hn::Zero(d);
  ForEachVector(count, hn::Lanes(d), [&](int64_t i) HWY_ATTR {
    PrefetchAhead(a + i, 1);
    differences = hn::Or(differences, hn::Xor(hn::LoadU(d, a + i), hn::LoadU(d, b + i)));
  });
  return hn::AllTrue(d, hn::Eq(differences, hn::Zero(d)));
}

// Reads exactly `count` words, and branches on `count`.
HWY_INLINE bool AreWordsEqual(const uint32_t* a, const uint32_t* b, int64_t count) {
  if (count >= 16) return AreVectorsEqual<16>(a, b, count);
  if (count >= 8) return AreVectorsEqual<8>(a, b, count);
  if (count >= 4) return AreVectorsEqual<4>(a, b, count);
  return count == 0 ||
         ((a[0] ^ b[0]) | (a[count / 2] ^ b[count / 2]) | (a[count - 1] ^ b[count - 1])) == 0;
}

#if SPARSEPREP_HAS_256

constexpr int64_t kSeedWordCount = sizeof(HashSeed) / sizeof(uint32_t);

// Calls `step(i, mask)` for each vector of the blocks that cover `count` words. It always processes
// at least one block.
template <class Step>
HWY_INLINE void ForEachMasked(int64_t count, const Step& step) {
  const hn::RebindToSigned<D32> d;
  int64_t block = 0;
  do {
    const auto remaining = hn::Set(d, static_cast<int32_t>(count - block));
#pragma GCC unroll 4
    for (int64_t i = 0; i < kBlockSize; i += kLanes) {
      step(block + i, hn::RebindMask(D32(), hn::Lt(hn::Iota(d, i), remaining)));
    }
    block += kBlockSize;
  } while (block < count);
}

// The NH hash of UMAC: two different rows of equal length collide with probability 2^-32.
HWY_INLINE uint64_t HashBlocks(const uint32_t* words, int64_t count, const HashSeed& seed) {
  const D32 d;
  const hn::Repartition<uint64_t, D32> d64;
  const auto* key = reinterpret_cast<const uint32_t*>(seed.data());
  auto sum = hn::Zero(d64);
  ForEachMasked(count, [&](int64_t i, hn::Mask<D32> mask) HWY_ATTR {
    if (i >= kBlockSize) PrefetchAhead(words + i, kLanes);
    const V32 keyed =
        hn::Add(hn::IfThenElseZero(mask, hn::LoadU(d, words + i)), hn::LoadU(d, key + i));
    sum = hn::Add(sum, hn::MulEven(keyed, hn::Shuffle2301(keyed)));
  });
  return hn::GetLane(hn::SumOfLanes(d64, sum)) + count * seed.back();
}

HWY_NOINLINE uint64_t HashPaddedCopy(RowWords row, const HashSeed& seed) {
  uint32_t copy[kSeedWordCount];
  std::fill_n(std::copy_n(row.first, row.count, copy), kBlockSize, 0);
  return HashBlocks(copy, row.count, seed);
}

HWY_INLINE uint64_t HashRow(RowWords row, const HashSeed& seed) {
  if (HWY_UNLIKELY(row.count + kBlockSize > kSeedWordCount)) return HashBytes(row, seed);
  if (HWY_UNLIKELY(!row.padded)) return HashPaddedCopy(row, seed);
  return HashBlocks(row.first, row.count, seed);
}

HWY_INLINE bool AreRowsEqual(RowWords a, RowWords b) {
  if (a.count != b.count) return false;
  if (a.count > 2 * kBlockSize || !a.padded || !b.padded) {
    return AreWordsEqual(a.first, b.first, a.count);
  }
  PrefetchAhead(a.first, kBlockSize);
  const D32 d;
  V32 differences = hn::Zero(d);
  ForEachMasked(a.count, [&](int64_t i, hn::Mask<D32> mask) HWY_ATTR {
    const V32 difference = hn::Xor(hn::LoadU(d, a.first + i), hn::LoadU(d, b.first + i));
    differences = hn::Or(differences, hn::IfThenElseZero(mask, difference));
  });
  return hn::AllTrue(d, hn::Eq(differences, hn::Zero(d)));
}

#else

uint64_t HashRow(RowWords row, const HashSeed& seed) { return HashBytes(row, seed); }
bool AreRowsEqual(RowWords a, RowWords b) {
  return a.count == b.count && AreWordsEqual(a.first, b.first, a.count);
}

#endif  // SPARSEPREP_HAS_256

// If kCombines is set, the hashes are combined with those already in `codes`.
template <bool kCombines, class T>
HWY_NOINLINE void HashRowEnds(const RowChunk chunk, const T* values, int64_t begin, int64_t end,
                              uint64_t* HWY_RESTRICT codes) {
  const uint64_t* HWY_RESTRICT seed = GetHashSeed().data() + GetHashSeed().size() / 2;
  const auto hash_row = [=](int64_t row, const T* first, int64_t last, int64_t length) HWY_ATTR {
    const int64_t step = last > 0;
    const uint64_t code = MultiplyAndFold(first[0] ^ seed[0], first[step] ^ seed[1]) +
                          MultiplyAndFold(first[last] ^ seed[2], first[last - step] ^ seed[3]) +
                          length * seed[4];
    codes[row] = kCombines ? codes[row] * (seed[5] | 1) + code : code;
  };
  constexpr int64_t kPrefetchRowCount = 16;

  if (const int64_t length = chunk.uniform_length; length > 0 && chunk.packed) {
    const size_t prefetch_bytes = std::max<size_t>(kPrefetchRowCount * length * sizeof(T), 2048);
    const T* first = values + chunk.first_id + begin * length;
    for (int64_t row = begin; row < end; ++row, first += length) {
      // A row's start is next to the end of the previous row, so these cover both.
      __builtin_prefetch(OffsetAddress(first, prefetch_bytes - 2 * sizeof(T)));
      __builtin_prefetch(OffsetAddress(first, prefetch_bytes + sizeof(T)));
      hash_row(row, first, length - 1, length);
    }
    return;
  }
  // An empty row reads this value, so that the loop needs no branch.
  static constexpr T kZero = 0;
  for (int64_t row = begin; row < end; ++row) {
    const size_t ahead = chunk.GetRowStart(std::min(row + kPrefetchRowCount, end - 1));
    __builtin_prefetch(OffsetAddress(values, (ahead - 2) * sizeof(T)));
    __builtin_prefetch(OffsetAddress(values, (ahead + 1) * sizeof(T)));
    const int64_t length = chunk.lengths[row];
    const T* const row_or_zero[2] = {&kZero, values + chunk.GetRowStart(row)};
    hash_row(row, row_or_zero[length > 0], length - (length > 0), length);
  }
}

template <class AreEqual>
HWY_INLINE int32_t CollectMismatches(CandidateClasses candidates, int64_t begin, int64_t end,
                                     int32_t* mismatched_rows, const AreEqual& are_equal) {
  int32_t mismatch_count = 0;
  for (int64_t item = begin; item < end; ++item) {
    const int64_t first_item = candidates.first_items[candidates.classes[item]];
    if (first_item == item) continue;
    const int32_t row = candidates.rows != nullptr ? candidates.rows[item] : item;
    const int32_t first_row = candidates.rows != nullptr ? candidates.rows[first_item] : first_item;
    if (HWY_UNLIKELY(!are_equal(row, first_row))) mismatched_rows[mismatch_count++] = row;
  }
  return mismatch_count;
}

}  // namespace

void FingerprintRowEnds(const RowChunk& chunk, bool weighted, int32_t begin, int32_t end,
                        uint64_t* codes) {
  chunk.source->ids.Visit([&](const auto* ids)
                              HWY_ATTR { HashRowEnds<false>(chunk, ids, begin, end, codes); });
  if (!weighted) return;
  const auto* weights = static_cast<const int32_t*>(chunk.source->weights.address());
  HashRowEnds<true>(chunk, weights, begin, end, codes);
}

void FingerprintRows(const RowChunk& chunk, bool weighted, std::span<const int32_t> rows,
                     uint64_t* codes) {
  const HashSeed& seed = GetHashSeed();
  const WordColumn ids(chunk, chunk.source->ids);
  const WordColumn weights(chunk, chunk.source->weights);
  for (const int32_t row : rows) {
    const RowWords row_ids = ids.GetRow(row);
    PrefetchAhead(row_ids.first, kBlockSize);
    uint64_t code = HashRow(row_ids, seed);
    if (weighted) code = code * (seed.front() | 1) + HashRow(weights.GetRow(row), seed);
    *codes++ = code;
  }
}

int32_t FindMismatchedRows(const RowChunk& chunk, bool weighted, CandidateClasses candidates,
                           int32_t begin, int32_t end, int32_t* mismatched_rows) {
  const WordColumn ids(chunk, chunk.source->ids);
  if (chunk.uniform_length > 0 && chunk.packed && !weighted && candidates.rows == nullptr) {
    const RowWords first = ids.GetRow(0);
    return CollectMismatches(candidates, begin, end, mismatched_rows,
                             [first](int64_t a, int64_t b) HWY_ATTR {
                               return AreWordsEqual(first.first + a * first.count,
                                                    first.first + b * first.count, first.count);
                             });
  }
  const WordColumn weights(chunk, chunk.source->weights);
  return CollectMismatches(
      candidates, begin, end, mismatched_rows, [&](int32_t a, int32_t b) HWY_ATTR {
        return AreRowsEqual(ids.GetRow(a), ids.GetRow(b)) &&
               (!weighted || AreRowsEqual(weights.GetRow(a), weights.GetRow(b)));
      });
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(FingerprintRows);
HWY_EXPORT(FingerprintRowEnds);
HWY_EXPORT(FindMismatchedRows);

const HashSeed& GetHashSeed() {
  static const HashSeed seed = [] {
    std::random_device device;
    HashSeed words;
    for (uint64_t& word : words) word = std::uniform_int_distribution<uint64_t>()(device);
    return words;
  }();
  return seed;
}

void FingerprintRowEnds(const RowChunk& chunk, bool weighted, int32_t begin, int32_t end,
                        uint64_t* codes) {
  HWY_DYNAMIC_DISPATCH(FingerprintRowEnds)(chunk, weighted, begin, end, codes);
}

void FingerprintRows(const RowChunk& chunk, bool weighted, std::span<const int32_t> rows,
                     uint64_t* codes) {
  HWY_DYNAMIC_DISPATCH(FingerprintRows)(chunk, weighted, rows, codes);
}

int32_t FindMismatchedRows(const RowChunk& chunk, bool weighted, CandidateClasses candidates,
                           int32_t begin, int32_t end, int32_t* mismatched_rows) {
  return HWY_DYNAMIC_DISPATCH(FindMismatchedRows)(chunk, weighted, candidates, begin, end,
                                                  mismatched_rows);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
