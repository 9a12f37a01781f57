#pragma once

#include <array>
#include <cstdint>

#include "core/base/column.h"
#include "core/base/stores.h"
#include "core/ir/output_plan.h"
#include "sparseprep/allocator.h"
#include "sparseprep/result.h"

namespace sparseprep {

// The request-wide parameters of PartitionIds, on the CPU or a GPU.
struct PartitionOptions {
  int64_t shard_count;
  IdType id_type;
  // Whether any source stores its ids in 64 bits.
  bool wide_input;
  bool weighted;
};

// Which tensors a result has, and how they are allocated and stored.
struct OutputFormat {
  Allocator& allocator;
  // Whether ids and per-id outputs are stored in 64 bits.
  bool wide = false;
  bool weighted = false;
  PerIdOutputSet per_id_outputs;
  // If set, the result's lengths and weights equal this batch's, and share its memory.
  const Batch* shared_batch = nullptr;
  // Whether the plan changes no id.
  bool ids_unchanged = false;

  // Returns whether the result's values also share the memory of `shared_batch`.
  bool SharesIds() const {
    return shared_batch != nullptr && ids_unchanged &&
           ToColumn(shared_batch->values).wide() == wide;
  }
};

// The write pointers of a result's tensors. A tensor that is shared or not requested is null.
struct Outputs {
  int32_t* lengths = nullptr;
  MutableColumn values;
  MutableColumn weights;
  MutableColumn positions;
  MutableColumn permutation;
  // The store mode for copying long rows.
  StoreMode stores = StoreMode::kCached;
};

// The write pointer of each entry of kPerIdOutputs, in the same order.
inline constexpr std::array kPerIdOutputColumns = {&Outputs::positions, &Outputs::permutation};
static_assert(kPerIdOutputColumns.size() == kPerIdOutputCount,
              "Outputs needs one column for each entry of kPerIdOutputs");

// These functions allocate the tensors of `result` and provide their write pointers. They are
// separate because the id count may be unknown until the lengths are written.
int32_t* AllocateLengths(const OutputFormat& format, int64_t row_count, Result& result);
void AllocateIds(const OutputFormat& format, int64_t id_count, Result& result, Outputs& outputs);

}  // namespace sparseprep
