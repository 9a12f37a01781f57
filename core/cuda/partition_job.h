#pragma once

#include <cstdint>
#include <span>

#include "core/cuda/jobs.h"
#include "core/cuda/session.h"
#include "core/rows/key_output.h"
#include "sparseprep/result.h"

namespace sparseprep::cuda {

struct StagedPartitionJob {
  // Complete except for `out`.
  PartitionJob job;
  // Whether any ids are uploaded as 64-bit values.
  bool has_wide_ids;
};

// Chooses the job's method, and stages its inputs. `keep_masks` is empty, or has a mask on the
// device for each key. Sets each shard's row count, and its id count as if no key were split.
StagedPartitionJob StagePartitionJob(std::span<const KeyOutput> key_outputs,
                                     std::span<const uint8_t* const> keep_masks, IdType id_type,
                                     bool with_weights, std::span<Shard> shards, Session& session);

}  // namespace sparseprep::cuda
