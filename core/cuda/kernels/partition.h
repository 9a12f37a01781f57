// The kernels for PartitionJob. No method's result depends on thread scheduling.
#pragma once

#include <cstdint>

#include "core/cuda/jobs.h"
#include "core/cuda/kernels/partition_sort.h"
#include "core/cuda/kernels/partition_tiles.h"

namespace sparseprep::cuda {

// Returns the number of kept ids before each id, followed by the total.
template <class System>
const int32_t* CountKeptIds(System& system, const PartitionJob& job) {
  const RowIndexer indexer = MakeRowIndexer(system, job.rows, /*with_row_of_id=*/false);
  return ComputePrefixSums<int32_t>(system, job.rows.id_count, [=] SP_DEVICE(int32_t index) {
    return ProcessedId(job, indexer, index, /*status=*/nullptr).destination != nullptr ? 1 : 0;
  });
}

template <class System>
void Execute(System& system, const PartitionJob& job) {
  if (job.method == PartitionMethod::kGather) return GatherTiles(system, job);
  const bool needs_kept_counts = job.may_drop_ids && (job.out.positions || job.out.permutation);
  const int32_t* kept_before = needs_kept_counts ? CountKeptIds(system, job) : nullptr;
  if (job.method == PartitionMethod::kTiles) return PartitionTiles(system, job, kept_before);
  PartitionBySort(system, job, kept_before);
}

}  // namespace sparseprep::cuda
