#include "core/simd/values.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/values.cc"
#include "hwy/foreach_target.h"

#include "core/simd/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {
namespace {

constexpr uint64_t kOnes = 0x0101010101010101;
constexpr uint64_t kTopBits = 0x80 * kOnes;

// Sets the top bit of each ASCII byte that is in [first, last].
HWY_INLINE uint64_t MarkRange(uint64_t bytes, uint64_t first, uint64_t last) {
  return (bytes + (0x80 - first) * kOnes) & ~(bytes + (0x7F - last) * kOnes);
}

// Returns zero if all 8 characters are digits.
HWY_INLINE uint64_t MarkNonDigits(uint64_t characters) {
  const uint64_t digits =
      MarkRange(characters, '0', '9') | MarkRange(characters | 0x20 * kOnes, 'a', 'f');
  return (~digits | characters) & kTopBits;
}

HWY_INLINE uint64_t ParseEightDigits(uint64_t characters) {
  // Only a letter has bit 6 set, and its low 4 bits are 9 less than its value.
  const uint64_t letters = characters >> 6 & kOnes;
  uint64_t value = (characters & 0x0F * kOnes) + (letters << 3 | letters);
  value = (value | value >> 4) & 0x00FF00FF00FF00FF;
  value = (value | value >> 8) & 0x0000FFFF0000FFFF;
  return (value | value >> 16) & 0xFFFFFFFF;
}

#if SPARSEPREP_HAS_256

// Returns the low half of each 128-bit product, exclusive-or its high half.
HWY_INLINE V64 MultiplyAndFold(V64 a, V64 b) {
  const V64 low_half = hn::Set(D64(), UINT32_MAX);
  const V64 low = MulLowHalves(a, b);
  const V64 first_cross = hn::Add(MulLowHalves(SwapHalves(a), b), hn::ShiftRight<32>(low));
  const V64 cross = hn::Add(MulLowHalves(a, SwapHalves(b)), hn::And(first_cross, low_half));
  const V64 high = hn::Add(MulLowHalves(SwapHalves(a), SwapHalves(b)),
                           hn::Add(hn::ShiftRight<32>(first_cross), hn::ShiftRight<32>(cross)));
  return hn::Xor(hn::Or(hn::ShiftLeft<32>(cross), hn::And(low, low_half)), high);
}

// XXH3's formula for 9 to 16 bytes, from their first 8 and their last 8, before its final mix.
HWY_INLINE V64 AccumulateMediumLanes(V64 first, V64 last, V64 size) {
  constexpr uint64_t kFirstSecret = 0x6782737BEA4239B9;
  constexpr uint64_t kLastSecret = 0xAF56BC3B0996523A;
  HWY_ALIGN static constexpr uint64_t kByteSwap[] = {0x0001020304050607, 0x08090A0B0C0D0E0F};
  first = hn::Xor(first, hn::Set(D64(), kFirstSecret));
  last = hn::Xor(last, hn::Set(D64(), kLastSecret));
  const V64 swapped = hn::TableLookupBytes(first, hn::LoadDup128(D64(), kByteSwap));
  return hn::Add(hn::Add(size, swapped), hn::Add(last, MultiplyAndFold(first, last)));
}

// XXH3's final mix, which it calls the avalanche.
HWY_INLINE V64 FinalizeLanes(V64 bits) {
  bits = MultiplyByConstant<0x165667919E3779F9>(hn::Xor(bits, hn::ShiftRight<37>(bits)));
  return hn::Xor(bits, hn::ShiftRight<32>(bits));
}

// Writes the first 8 bytes of string `i` to `ends[2 * i]`. In a packed tile, where `i` must be
// positive, it also writes the last 8 of the previous string before them; otherwise, its own after.
template <bool kIsPacked>
HWY_INLINE void CopyStringEnds(const StringTile& tile, const char* packed_bytes, int64_t i,
                               uint64_t* HWY_RESTRICT ends) {
  if constexpr (kIsPacked) {
    // GCC would split a memcpy in two.
    const hn::Full128<uint8_t> d;
    hn::StoreU(hn::LoadU(d, reinterpret_cast<const uint8_t*>(packed_bytes + tile.offsets[i] - 8)),
               d, reinterpret_cast<uint8_t*>(ends + 2 * i - 1));
  } else {
    std::memcpy(ends + 2 * i, tile.starts[i], 8);
    std::memcpy(ends + 2 * i + 1, tile.starts[i] + tile.sizes[i] - 8, 8);
  }
}

// Prefetches into L2 as much text and as many descriptors as one vector of strings can have.
HWY_INLINE void PrefetchLaterStrings(const char* text, const void* descriptor,
                                     int64_t descriptor_width) {
  constexpr int64_t kTextDistanceBytes = 4096;
  // The search for empty strings reads the descriptors of a block of 4 tiles before any is hashed.
  constexpr int64_t kDescriptorDistance = 5 * kTileSize;
  for (int64_t offset = 0; offset < 16 * kLanes / 2; offset += 64) {
    __builtin_prefetch(OffsetAddress(text, kTextDistanceBytes + offset), /*rw=*/0, /*locality=*/2);
    __builtin_prefetch(OffsetAddress(descriptor, kDescriptorDistance * descriptor_width + offset),
                       /*rw=*/0, /*locality=*/2);
  }
}

// The loop is a software pipeline, so that loads and dependent multiplications overlap. Each
// iteration copies later strings, accumulates the current ones, and finalizes the previous ones.
template <bool kIsPacked>
void HashMediumTile(const StringTile& tile, int64_t count, uint64_t* HWY_RESTRICT hashes) {
  const D64 d;
  const hn::Rebind<uint32_t, D64> d32;
  constexpr int64_t kWideLanes = kLanes / 2;
  // The stores of this many strings let earlier ones complete before a vector loads them.
  constexpr int64_t kCopyDistance = 32;
  alignas(64) uint64_t storage[2 * kTileSize + 1];
  // The shift aligns the 16-byte stores.
  uint64_t* ends = storage + (kIsPacked ? 1 : 0);
  const char* bytes = tile.packed_bytes;
  if constexpr (kIsPacked) {
    std::memcpy(ends, bytes + tile.offsets[0], 8);
    std::memcpy(ends + 2 * count - 1, bytes + tile.offsets[count] - 8, 8);
  }
  int64_t copied_count = std::min(count, kCopyDistance + count % kWideLanes);
  for (int64_t i = kIsPacked ? 1 : 0; i < copied_count; ++i)
    CopyStringEnds<kIsPacked>(tile, bytes, i, ends);

  const char* descriptors = tile.descriptors;
  const int64_t width = tile.descriptor_width;
  V64 sums = hn::Zero(d);
  int64_t previous = 0;
  ForEachVector(count, kWideLanes, [&](int64_t i) HWY_ATTR __attribute__((always_inline)) {
    hn::StoreU(FinalizeLanes(sums), d, hashes + std::exchange(previous, i));
    if (copied_count < count) {
      for (int64_t lane = 0; lane < kWideLanes; ++lane)
        CopyStringEnds<kIsPacked>(tile, bytes, copied_count + lane, ends);
      copied_count += kWideLanes;
    }
    PrefetchLaterStrings(kIsPacked ? bytes + tile.offsets[i] : tile.starts[i],
                         OffsetAddress(descriptors, i * width), width);
    const V64 sizes = kIsPacked ? hn::PromoteTo(d, hn::Sub(hn::LoadU(d32, tile.offsets + i + 1),
                                                           hn::LoadU(d32, tile.offsets + i)))
                                : hn::LoadU(d, tile.sizes + i);
    const V64 lower = hn::LoadU(d, ends + 2 * i);
    const V64 upper = hn::LoadU(d, ends + 2 * i + kWideLanes);
    sums = AccumulateMediumLanes(hn::ConcatEven(d, upper, lower), hn::ConcatOdd(d, upper, lower),
                                 sizes);
  });
  hn::StoreU(FinalizeLanes(sums), d, hashes + previous);
}

#endif  // SPARSEPREP_HAS_256

}  // namespace

// The compiler vectorizes the first loop.
int64_t ParseHexWords(const uint64_t* HWY_RESTRICT low, const uint64_t* HWY_RESTRICT high,
                      int64_t count, int64_t* HWY_RESTRICT numbers) {
  uint64_t non_digits = 0;
  for (int64_t i = 0; i < count; ++i) {
    non_digits |= MarkNonDigits(low[i]) | MarkNonDigits(high[i]);
    numbers[i] = static_cast<int64_t>(ParseEightDigits(high[i]) << 32 | ParseEightDigits(low[i]));
  }
  if (non_digits == 0) return count;
  int64_t valid_count = 0;
  while ((MarkNonDigits(low[valid_count]) | MarkNonDigits(high[valid_count])) == 0) ++valid_count;
  return valid_count;
}

bool ParseEightDigitStrings(const StringTile& tile, int64_t count, int64_t* HWY_RESTRICT numbers) {
  const char* characters = tile.packed_bytes;
  uint64_t copies[kTileSize];
  if (characters != nullptr) {
    characters += tile.offsets[0];
  } else {
    for (int64_t i = 0; i < count; ++i) std::memcpy(copies + i, tile.starts[i], 8);
    characters = reinterpret_cast<const char*>(copies);
  }
  uint64_t non_digits = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint64_t word;
    std::memcpy(&word, characters + 8 * i, 8);
    non_digits |= MarkNonDigits(word);
    numbers[i] = static_cast<int64_t>(ParseEightDigits(std::byteswap(word)));
  }
  return non_digits == 0;
}

bool HashMediumStrings([[maybe_unused]] const StringTile& tile, [[maybe_unused]] int64_t count,
                       [[maybe_unused]] int64_t* hashes) {
#if SPARSEPREP_HAS_256
  if (count < kLanes / 2) return false;
  auto* unsigned_hashes = reinterpret_cast<uint64_t*>(hashes);
  if (tile.packed_bytes != nullptr) {
    HashMediumTile<true>(tile, count, unsigned_hashes);
  } else {
    HashMediumTile<false>(tile, count, unsigned_hashes);
  }
  return true;
#else
  return false;
#endif
}

// XXH64's formula for fewer than 32 bytes. The compiler vectorizes these loops.
void HashIdTuples(std::span<const IdTile> columns, int64_t count, uint64_t seed,
                  int64_t* HWY_RESTRICT hashes) {
  constexpr uint64_t kPrimes[] = {0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
                                  0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5};
  auto* bits = reinterpret_cast<uint64_t*>(hashes);
  std::fill_n(bits, count, seed + kPrimes[4] + columns.size() * sizeof(int64_t));
  for (const IdTile& ids : columns) {
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t round = std::rotl(static_cast<uint64_t>(ids[i]) * kPrimes[1], 31) * kPrimes[0];
      bits[i] = std::rotl(bits[i] ^ round, 27) * kPrimes[0] + kPrimes[3];
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    uint64_t hash = (bits[i] ^ bits[i] >> 33) * kPrimes[1];
    hash = (hash ^ hash >> 29) * kPrimes[2];
    bits[i] = hash ^ hash >> 32;
  }
}

void FindBuckets(std::span<const double> boundaries, const double* HWY_RESTRICT numbers,
                 int64_t count, int64_t* HWY_RESTRICT buckets) {
  std::fill_n(buckets, count, 0);
  if (std::ssize(boundaries) <= 2 * kLanes) {
    for (const double boundary : boundaries) {
      for (int64_t i = 0; i < count; ++i) buckets[i] += boundary <= numbers[i];
    }
    return;
  }
  // A branchless binary search, one level at a time for all numbers, so that their loads overlap.
  for (int64_t candidates = std::ssize(boundaries) + 1; candidates > 1;) {
    const int64_t half = candidates / 2;
    for (int64_t i = 0; i < count; ++i) {
      buckets[i] += half & -int64_t{boundaries[buckets[i] + half - 1] <= numbers[i]};
    }
    candidates -= half;
  }
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(ParseHexWords);
HWY_EXPORT(ParseEightDigitStrings);
HWY_EXPORT(HashMediumStrings);
HWY_EXPORT(HashIdTuples);
HWY_EXPORT(FindBuckets);

int64_t ParseHexWords(const uint64_t* low, const uint64_t* high, int64_t count, int64_t* numbers) {
  return HWY_DYNAMIC_DISPATCH(ParseHexWords)(low, high, count, numbers);
}

bool ParseEightDigitStrings(const StringTile& tile, int64_t count, int64_t* numbers) {
  return HWY_DYNAMIC_DISPATCH(ParseEightDigitStrings)(tile, count, numbers);
}

bool HashMediumStrings(const StringTile& tile, int64_t count, int64_t* hashes) {
  return HWY_DYNAMIC_DISPATCH(HashMediumStrings)(tile, count, hashes);
}

void HashIdTuples(std::span<const IdTile> columns, int64_t count, uint64_t seed, int64_t* hashes) {
  HWY_DYNAMIC_DISPATCH(HashIdTuples)(columns, count, seed, hashes);
}

void FindBuckets(std::span<const double> boundaries, const double* numbers, int64_t count,
                 int64_t* buckets) {
  HWY_DYNAMIC_DISPATCH(FindBuckets)(boundaries, numbers, count, buckets);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
