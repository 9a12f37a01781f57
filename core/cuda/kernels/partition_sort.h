// Partition by a stable sort on the shard index, with one thread for each id.
#pragma once

#include <bit>
#include <cstdint>

#include "core/cuda/jobs.h"
#include "core/cuda/kernels/id_batch.h"
#include "core/cuda/kernels/row_indexer.h"

namespace sparseprep::cuda {

// One id after its key's rules have been applied.
struct ProcessedId {
  // `status` is as in IdProcessor.
  SP_DEVICE ProcessedId(const PartitionJob& job, const RowIndexer& indexer, int32_t index,
                        KernelStatus* status) {
    const int32_t chunk = indexer.chunk_of_id(index);
    const int32_t key = job.rows.keys[chunk];
    source = job.rows.chunks[chunk].source;
    batch.indices[0] = index;
    batch.source_indices[0] = indexer.GetSourceIndex(chunk, index);
    LoadIds(source->ids, batch);
    IdProcessor(job, key, status).Process(batch, job.rows.id_count);
    if (batch.shards[0] != kNoShard) destination = job.keys[key].destinations + batch.shards[0];
  }

  IdBatch<1> batch{};
  const Source* source;
  // Null if the id is dropped.
  const Destination* destination = nullptr;
};

// Computes the lengths by run-length encoding `output_rows`, which contains the output row index of
// each id in the result, or -1 for a dropped id.
template <class System>
void CountLengths(System& system, const PartitionJob& job, const int32_t* output_rows) {
  const int32_t id_count = job.rows.id_count;
  int32_t* lengths = job.out.lengths;
  Fill(system, lengths, job.length_count, 0);
  system.ForEach(id_count, [=] SP_DEVICE(int32_t output_index) {
    if (output_rows[output_index] < 0 ||
        (output_index > 0 && output_rows[output_index - 1] == output_rows[output_index])) {
      return;
    }
    lengths[output_rows[output_index]] =
        1 + CountAdjacentEqual(output_rows + output_index, 1, id_count - 1 - output_index);
  });
}

// Dropped ids are assigned to an extra shard after the last. `kept_before` is as in OutputWriter.
template <class System>
void PartitionBySort(System& system, const PartitionJob& job, const int32_t* kept_before) {
  const RowIndexer indexer = MakeRowIndexer(system, job.rows, /*with_row_of_id=*/true);
  const int32_t id_count = job.rows.id_count;
  auto* shards = AllocateScratch<uint32_t>(system, id_count);
  system.ForEach(id_count, [=] SP_DEVICE(int32_t index) {
    const Destination* destination = ProcessedId(job, indexer, index, job.status).destination;
    shards[index] = destination != nullptr ? destination->shard : job.shard_count;
  });
  const SortedKeys<uint32_t> sorted =
      SortIndices(system, shards, id_count,
                  static_cast<int>(std::bit_width(static_cast<uint32_t>(job.shard_count))));

  system.ForEach(job.shard_count, [=] SP_DEVICE(int32_t shard) {
    job.shard_ends[shard] = FindLastTrue(0, id_count, [=](int32_t end) {
      return static_cast<int32_t>(sorted.keys[end - 1]) <= shard;
    });
  });
  // Reading an id again costs less than moving its weight and other fields through the sort.
  int32_t* output_rows = sorted.indices;
  system.ForEach(id_count, [=] SP_DEVICE(int32_t output_index) {
    const int32_t index = sorted.indices[output_index];
    ProcessedId id(job, indexer, index, /*status=*/nullptr);
    const int32_t row = id.batch.rows[0] = indexer.row_of_id(index);
    const int32_t output_indices[] = {output_index};
    OutputWriter{job.out, kept_before}.Write(id.batch, output_indices, *id.source,
                                             [&](int32_t) { return indexer.GetFirstIdIndex(row); });
    output_rows[output_index] = id.destination != nullptr ? row + id.destination->row_offset : -1;
  });
  CountLengths(system, job, output_rows);
}

}  // namespace sparseprep::cuda
