#pragma once

#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "service/codec/table_encoder.h"
#include "service/codec/wire/wire_writer.h"
#include "sparseprep/allocator.h"
#include "sparseprep/batch.h"

namespace sparseprep {

// Returns the size of a SharedBlock that has capacity for the tensors of `batches` at any width.
size_t CountSharedBytes(std::span<const Batch> batches);

struct RequestBatchOptions {
  // If it is false, a batch omits keys that the server can take from the previous batch.
  bool repeat_keys = false;
  // Leaves the conversion of large inline ids to 32 bits to CopyRequestFields, which saves a copy.
  // No other function may read the resulting rope.
  bool defer_narrowing = false;
};

// Adds the `batches` fields of a ProcessRequest to `request`. Tensors of at least 64 bytes are
// copied to `block` as long as they fit, and `block` advances past them. The others are inline in
// their narrowest encoding, where the message references large arrays that need no conversion.
absl::Status AddRequestBatches(WireWriter& request, std::span<const Batch> batches,
                               RequestBatchOptions options, SharedBlock& block,
                               Allocator& allocator);

// Writes the Size(fields) bytes of a request's fields. Returns false if an id does not fit in 32
// bits, in which case the batches must be encoded again without `defer_narrowing`.
bool CopyRequestFields(const Rope& fields, char* destination);

}  // namespace sparseprep
