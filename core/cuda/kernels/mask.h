// The kernel for MaskJob.
#pragma once

#include <cstdint>

#include "core/cuda/jobs.h"
#include "core/cuda/kernels/row_indexer.h"

namespace sparseprep::cuda {

SP_DEVICE inline bool IsDroppedId(const MaskJob& job, int64_t id) {
  const int32_t index = FindLastTrue(-1, job.dropped_id_count - 1,
                                     [&](int32_t i) { return job.dropped_ids[i] <= id; });
  return index >= 0 && job.dropped_ids[index] == id;
}

template <class System>
void Execute(System& system, const MaskJob& job) {
  const RowIndexer indexer = MakeRowIndexer(system, job.rows, /*with_row_of_id=*/false);
  Fill<uint8_t>(system, job.masks, job.mask_size, 1);
  system.ForEach(job.rows.id_count, [=] SP_DEVICE(int32_t index) {
    const int32_t chunk = indexer.chunk_of_id(index);
    const MaskedKey key = job.keys[job.rows.keys[chunk]];
    const int64_t id = job.rows.chunks[chunk].source->ids[indexer.GetSourceIndex(chunk, index)];
    if ((key.bounds == nullptr || key.bounds->Contains(id)) && !IsDroppedId(job, id)) return;
    job.masks[index + key.mask_offset] = 0;
    job.drops_ids[key.group] = 1;
  });
}

}  // namespace sparseprep::cuda
