#pragma once

#include <cstdint>
#include <span>

#include "core/base/execution_context.h"
#include "core/rows/key_output.h"
#include "core/rows/outputs.h"
#include "sparseprep/result.h"

namespace sparseprep::cuda {

// The GPU implementation of PartitionIds in core/cpu/partitioner.h.
const KeyOutput* PartitionIds(std::span<const KeyOutput> key_outputs,
                              const PartitionOptions& options, const OutputFormat& format,
                              Session& session, Result& result);

// Copies the ids of each key that its mask on the device keeps, in 32 bits if they fit. The keys
// must have one shard and no rules. Returns the result's copy on the device.
Outputs CompressIds(std::span<const KeyOutput> key_outputs,
                    std::span<const uint8_t* const> keep_masks, bool weighted, Session& session,
                    Result& result);

}  // namespace sparseprep::cuda
