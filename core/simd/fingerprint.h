// Kernels that hash and compare a chunk's physical rows. The chunk must have row offsets or a
// uniform row length.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/ir/row_chunk.h"

namespace sparseprep {

// Random words, generated once per process. They key the hashes, so that a client cannot construct
// colliding inputs.
using HashSeed = std::array<uint64_t, 512>;
const HashSeed& GetHashSeed();

// For each row in [begin, end), sets `codes[row]` to a hash of its length and of its first two and
// last two ids and weights. The cost does not depend on the row's length.
void FingerprintRowEnds(const RowChunk& chunk, bool weighted, int32_t begin, int32_t end,
                        uint64_t* codes);

// Sets `codes[i]` to a hash of all of row `rows[i]`. Different rows almost never have equal codes.
void FingerprintRows(const RowChunk& chunk, bool weighted, std::span<const int32_t> rows,
                     uint64_t* codes);

// A grouping of items that may have equal rows.
struct CandidateClasses {
  // The row of each item. If null, item i is row i.
  const int32_t* rows = nullptr;
  // The class of each item, and the first item of each class.
  const int32_t* classes;
  const int32_t* first_items;
};

// Finds the items in [begin, end) whose row differs in any bit from that of their class's first
// item. Writes their rows to `mismatched_rows`, in order, and returns their count.
int32_t FindMismatchedRows(const RowChunk& chunk, bool weighted, CandidateClasses candidates,
                           int32_t begin, int32_t end, int32_t* mismatched_rows);

}  // namespace sparseprep
