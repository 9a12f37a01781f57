#pragma once

#include <cstdint>

#include "sparseprep/program.h"

namespace sparseprep {

// Limits on the parts of a request that take far more memory parsed than serialized. The defaults
// for keys, stages and shards are the engine's maximums, so they can only be lowered.
struct RequestLimits {
  // Also limits the number of tables.
  int64_t max_batches = 65536;
  int64_t max_plan_bytes = int64_t{16} << 20;
  int64_t max_keys = kMaxKeys;
  int64_t max_stages = kMaxStages;
  int64_t max_shards = kMaxShards;
  int64_t max_name_bytes = 1024;
  // The number of ColumnChunk and Buffer messages in a request, plus one for each column that has
  // no chunks. A chunk of lists of strings has 7.
  int64_t max_table_parts = int64_t{1} << 20;
};

}  // namespace sparseprep
