// Per-shard metadata that a trainer would otherwise compute. `key_outputs` has one element per key.
#pragma once

#include <span>
#include <vector>

#include "core/base/thread_pool.h"
#include "core/rows/key_output.h"
#include "sparseprep/allocator.h"
#include "sparseprep/result.h"

namespace sparseprep {

void ListShardKeys(std::span<const KeyOutput> key_outputs, Result& result);

// Sets the `offsets` and `ids_per_key` of `result`, whose lengths must already be written.
void WriteOffsets(std::span<const KeyOutput> key_outputs, const ThreadPool& threads,
                  Allocator& allocator, Result& result);

// Completes each key's counts with those of the output plan. The lengths must already be written.
std::vector<KeyHealth> CollectKeyHealth(const RowMap& map, std::span<const KeyOutput> key_outputs,
                                        const Result& result);

// Returns the id count of the largest shard divided by the mean, excluding data-parallel keys.
double ComputeImbalance(std::span<const KeyOutput> key_outputs, const Result& result);

}  // namespace sparseprep
