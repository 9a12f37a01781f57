#pragma once

#include <span>
#include <vector>

#include "core/base/execution_context.h"
#include "core/rows/key_output.h"
#include "core/rows/outputs.h"

namespace sparseprep {

// The partitioner has a fixed cost for each key and shard, which dominates if keys have few ids.
// Consecutive keys that are on all shards are also consecutive within each shard. So this class
// replaces each *run* of tiny keys with one key that has all their rows, and a modulo rule. The ids
// of a key with another rule are converted to ids that the modulo rule assigns in the same way.
class KeyCoalescer {
 public:
  KeyCoalescer(std::span<const KeyOutput> key_outputs, const PartitionOptions& options,
               const ExecutionContext& context);
  KeyCoalescer(const KeyCoalescer&) = delete;
  KeyCoalescer& operator=(const KeyCoalescer&) = delete;

  // These produce the same result as the constructor's `key_outputs`, and point into this object.
  std::span<const KeyOutput> key_outputs() const { return key_outputs_; }

 private:
  struct Run {
    std::span<const KeyOutput> keys;
    Extent extent;
    // Whether the keys' rows are stored consecutively in one source.
    bool is_contiguous = true;
    // Whether an id may differ from the input's, and whether it may need 64 bits.
    bool changes_ids = false;
    bool wide = false;

    // The coalesced key, and the tensors that it cannot share with the input.
    bool is_coalesced = false;
    Source source;
    RowChunk chunk;
    Buffer<int32_t> lengths;
    Buffer<int64_t> ids;
    Buffer<int32_t> weights;
  };

  void FindRuns();
  void BuildChunk(Run& run, Allocator& allocator) const;
  bool PrepareIds(Run& run, Allocator& allocator) const;
  void ReplaceKeyOutputs();

  std::span<const KeyOutput> key_outputs_;
  const PartitionOptions& options_;
  std::vector<Run> runs_;
  KeyPlan modulo_plan_;
  std::vector<KeyOutput> replacements_;
};

}  // namespace sparseprep
