// The arithmetic of the features of `extract`.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/simd/string_tile.h"

namespace sparseprep {

// Parses `count` numbers of 16 hexadecimal digits. `high[i]` has the first 8 characters of a number
// and `low[i]` the others, each with its last character in the low byte. Returns the count of
// numbers before the first that has any other character.
int64_t ParseHexWords(const uint64_t* low, const uint64_t* high, int64_t count, int64_t* numbers);

// Parses `count` strings of 8 bytes. Returns false unless all are hexadecimal digits.
bool ParseEightDigitStrings(const StringTile& tile, int64_t count, int64_t* numbers);

// Writes the XXH3-64 of `count` strings of 9 to 16 bytes. Returns false, and writes nothing, if
// scalar code would be faster.
bool HashMediumStrings(const StringTile& tile, int64_t count, int64_t* hashes);

using IdTile = std::array<int64_t, kTileSize>;

// Writes the XXH64 of each of `count` tuples, which have one id from each of at most 3 `columns`.
void HashIdTuples(std::span<const IdTile> columns, int64_t count, uint64_t seed, int64_t* hashes);

// Writes the count of `boundaries`, which are sorted, that are at or below each number.
void FindBuckets(std::span<const double> boundaries, const double* numbers, int64_t count,
                 int64_t* buckets);

}  // namespace sparseprep
