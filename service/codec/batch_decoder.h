#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "service/codec/key_lists.h"
#include "service/codec/limits.h"
#include "service/codec/wire/rope.h"
#include "sparseprep/allocator.h"
#include "sparseprep/batch.h"

namespace sparseprep {

class SharedInput;

// The integer tensors of a batch that is already in memory, each in either width.
struct IntegerTensors {
  Integers lengths;
  Integers values;
  std::optional<Integers> strides;
  std::optional<Integers> inverse_indices;
};

// Sets those tensors and the id type of `batch`, whose keys and ranks must be set. It views each
// tensor that has the engine's width, and narrows the others with the errors of BatchDecoder.
absl::Status SetIntegerTensors(const IntegerTensors& tensors, Allocator& allocator, Batch& batch);

struct BatchDecoderOptions {
  // The segment that contains shared tensors. If it is null, they are rejected.
  SharedInput* shared = nullptr;
  // A server must set this, or a small request could expand to an unbounded amount of memory.
  bool reject_sparse = false;
  // Whether int64 ids with a narrow encoding may be stored in 32 bits.
  bool narrow_ids = true;
  // The default has no name limit, because a reply's names come from a request that the server
  // accepted.
  RequestLimits limits = {.max_name_bytes = INT64_MAX};
};

// Decodes the Batch messages of one request or reply. Batches with equal keys share one Keys.
class BatchDecoder {
 public:
  explicit BatchDecoder(Allocator& allocator, BatchDecoderOptions options = {})
      : allocator_(allocator), options_(options), key_lists_(options.limits, kBatchLabels) {}

  // Caches `keys` as the parsed form of `key_fields`, and predicts that the next batch has them.
  void CacheKeys(const std::string& key_fields, const Keys& keys) {
    key_lists_.Insert(key_fields, keys);
  }

  // A message without keys gets those of the previous batch, if CanInheritKeys allows it.
  absl::StatusOr<Batch> Decode(RopeView message);

 private:
  Allocator& allocator_;
  BatchDecoderOptions options_;
  KeyListCache key_lists_;
  Keys previous_keys_;
};

}  // namespace sparseprep
