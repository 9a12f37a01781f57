#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/ir/output_plan.h"
#include "core/rows/row_map.h"

namespace sparseprep {

// The rows of one key, with the plan for writing them to the result. Within each shard, keys are
// stored in the order of their KeyOutput objects.
struct KeyOutput {
  size_t key;
  std::span<const RowChunk> chunks;
  // The logical extent of `chunks`.
  Extent extent;
  const KeyPlan* plan;
  // Maps each shard index of `plan->shard_rule` to an output shard. Without a rule, it has one
  // element.
  std::span<const int32_t> shards;
  // Owns `plan` if it is a copy that was adapted to unsigned ids.
  std::shared_ptr<const KeyPlan> unsigned_plan;
};

// Returns the output that applies `plan` to a key of `map`.
KeyOutput MakeKeyOutput(const RowMap& map, size_t key, const KeyPlan& plan,
                        std::span<const int32_t> shards);

// Returns one KeyOutput for each key of `map`.
std::vector<KeyOutput> BuildKeyOutputs(const RowMap& map, const OutputPlan& plan);

// Returns whether the plans, or 32-bit input, guarantee that every output id fits in 32 bits.
bool IdsFitInt32(std::span<const KeyOutput> key_outputs, bool wide_input);

}  // namespace sparseprep
