#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/base/execution_context.h"
#include "core/rows/key_output.h"
#include "core/rows/outputs.h"
#include "sparseprep/result.h"

namespace sparseprep {

// The shards of a key that is not partitioned.
inline constexpr std::array<int32_t, 1> kOnlyShard = {0};

// Writes the rows of `key_outputs` to the lengths, values, weights, per-id outputs and shards of
// `result`. Returns the first key output that rejects one of its ids, or null on success.
//
// It runs a count pass, a prefix sum and a write pass. Every task knows its output offsets before
// it writes an id, so the result does not depend on the number of threads.
//
// If `narrow_lengths` is set and every length fits in one byte, it sets `result.narrow_lengths`
// instead of `result.batch.lengths`. `format.shared_batch` must then be null.
const KeyOutput* PartitionIds(std::span<const KeyOutput> key_outputs,
                              const PartitionOptions& options, const OutputFormat& format,
                              const ExecutionContext& context, Result& result,
                              bool narrow_lengths = false);

// Like PartitionIds, but writes each physical row once, ignoring `expand`. The tensors of `result`
// are scratch memory, with 32-bit ids where possible.
const KeyOutput* PartitionPhysicalIds(std::span<const KeyOutput> key_outputs,
                                      const PartitionOptions& options,
                                      const ExecutionContext& context, Result& result);

}  // namespace sparseprep
