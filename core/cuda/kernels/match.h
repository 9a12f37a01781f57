// The kernels for `dedup`. A sort makes rows with equal fingerprints adjacent, and each row is then
// compared bitwise with the first of them.
#pragma once

#include <cstdint>

#include "core/cuda/jobs.h"
#include "core/cuda/kernels/primitives.h"
#include "core/cuda/kernels/row_indexer.h"
#include "core/cuda/kernels/seeded_hash.h"

namespace sparseprep::cuda {

// An id and the bits of its weight.
struct WeightedId {
  int64_t id;
  uint32_t weight;
};

SP_DEVICE inline WeightedId ReadWeightedId(const RowIndexer& indexer, bool weighted, int32_t chunk,
                                           int32_t id_index) {
  const Source& source = *indexer.rows.chunks[chunk].source;
  const int32_t index = indexer.GetSourceIndex(chunk, id_index);
  return {source.ids[index], weighted ? static_cast<uint32_t>(source.weights[index]) : 0};
}

// A row's fingerprint is derived from a sum over its ids, so one prefix sum serves all rows,
// whatever their lengths.
template <class System>
uint64_t* FingerprintRows(System& system, const RowIndexer& indexer, const MatchJob& job) {
  const HashSeed seed = job.seed;
  const bool weighted = job.weighted;
  const uint64_t* sums = ComputePrefixSums<uint64_t>(
      system, job.rows.id_count, [=] SP_DEVICE(int32_t id_index) -> uint64_t {
        const WeightedId entry =
            ReadWeightedId(indexer, weighted, indexer.chunk_of_id(id_index), id_index);
        return HashWords(seed, entry.id, entry.weight,
                         id_index - indexer.GetFirstIdIndex(indexer.row_of_id(id_index)));
      });
  auto* codes = AllocateScratch<uint64_t>(system, job.rows.row_count);
  system.ForEach(job.rows.row_count, [=] SP_DEVICE(int32_t row) {
    const int32_t first = indexer.GetFirstIdIndex(row);
    const int32_t end = indexer.GetFirstIdIndex(row + 1);
    codes[row] = HashWords(seed, sums[end] - sums[first], indexer.chunk_of_row(row), end - first);
  });
  return codes;
}

template <class System>
void Execute(System& system, const MatchJob& job) {
  const RowIndexer indexer = MakeRowIndexer(system, job.rows, /*with_row_of_id=*/true);
  const int32_t row_count = job.rows.row_count;
  const SortedKeys<uint64_t> sorted =
      SortIndices(system, FingerprintRows(system, indexer, job), row_count, /*key_bits=*/64);
  const uint64_t* codes = sorted.keys;
  const int32_t* order = sorted.indices;

  Fill(system, job.collided, 1, 0);
  system.ForEach(row_count, [=] SP_DEVICE(int32_t sorted_index) {
    const int32_t row = order[sorted_index];
    const int32_t chunk = indexer.chunk_of_row(row);
    int32_t first =
        order[sorted_index - CountAdjacentEqual(codes + sorted_index, -1, sorted_index)];
    if (first < indexer.rows.first_rows[chunk] ||
        indexer.GetRowLength(chunk, first) != indexer.GetRowLength(chunk, row)) {
      *job.collided = 1;
      first = row;
    }
    job.first_equal[row] = first - indexer.rows.first_rows[chunk];
  });
  system.ForEach(job.rows.id_count, [=] SP_DEVICE(int32_t id_index) {
    const int32_t chunk = indexer.chunk_of_id(id_index);
    const int32_t row = indexer.row_of_id(id_index);
    const int32_t first = indexer.rows.first_rows[chunk] + job.first_equal[row];
    if (first == row) return;
    const int32_t matched_id_index =
        indexer.GetFirstIdIndex(first) + (id_index - indexer.GetFirstIdIndex(row));
    const WeightedId entry = ReadWeightedId(indexer, job.weighted, chunk, id_index);
    const WeightedId matched_entry = ReadWeightedId(indexer, job.weighted, chunk, matched_id_index);
    if (entry.id != matched_entry.id || entry.weight != matched_entry.weight) *job.collided = 1;
  });
}

template <class System>
void Execute(System& system, const TupleJob& job) {
  const ChunkList rows = job.rows;
  const RangeLookup group_of_id =
      MakeRangeLookup(system, rows.first_ids, rows.chunk_count, rows.id_count);
  system.ForEach(rows.id_count, [=] SP_DEVICE(int32_t id_index) {
    const RowChunk& group = rows.chunks[group_of_id(id_index)];
    const int32_t index = id_index - group.first_id;
    const GroupMember& member =
        job.members[group.first_id / job.sample_count + index % group.uniform_length];
    job.tuples[id_index] = job.first_equal[member.first_row + member.chunk.GetPhysicalRow(
                                                                  index / group.uniform_length)];
  });
}

}  // namespace sparseprep::cuda
