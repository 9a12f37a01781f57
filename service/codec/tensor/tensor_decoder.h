#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "service/codec/tensor/shared_range.h"
#include "service/codec/tensor/typed_elements.h"
#include "service/codec/wire/rope.h"
#include "sparseprep/allocator.h"
#include "sparseprep/batch.h"

namespace sparseprep {

class SharedInput;

struct DecodedIds {
  Integers values;
  IdType type;
};

// Decodes one Tensor field. Raw elements stay in the rope until ToIds, ToInt32s or ToFloats copies
// them, which is their only copy.
class TensorDecoder {
 public:
  TensorDecoder() = default;
  // A tensor that is already in memory. `elements` must not change while it, or a view, is in use.
  explicit TensorDecoder(const Integers& elements);

  // Reads one occurrence of the field, nested in `depth` messages. Multiple occurrences are merged,
  // as in protobuf.
  absl::Status Merge(RopeView message, int depth, Allocator& allocator);

  bool present() const { return present_; }

  // Whether the tensor has the sparse form. It can expand to hundreds of times its wire size, so it
  // is accepted only from a trusted sender.
  bool sparse() const { return !gaps_.empty(); }

  // Resolves the tensor's shared range, if it has one, in `input`. Call it after the last Merge.
  absl::Status ResolveSharedRange(SharedInput& input);

  // With `narrow`, stores int64 ids in 32 bits if their encoding guarantees that they fit. ToIds
  // and ToFloats may return a view of shared memory.
  absl::StatusOr<DecodedIds> ToIds(bool narrow, Allocator& allocator) const;

  // Accepts either integer dtype, and checks that the elements fit in int32. The result is a
  // private copy, unless the tensor is in a segment that can no longer change.
  absl::StatusOr<Array<int32_t>> ToInt32s(Allocator& allocator) const;
  absl::StatusOr<Array<float>> ToFloats(Allocator& allocator) const;

 private:
  // Checks that the fields are consistent and returns the dtype. An empty tensor without a dtype
  // has `default_dtype`.
  absl::StatusOr<int> ResolveDType(int default_dtype) const;
  absl::StatusOr<int> ResolveIntegerDType() const;

  // Returns a view of the shared elements, if their alignment and size allow reading them as T.
  template <class T>
  std::optional<Array<T>> TryViewInPlace() const;

  template <class Plain, class To>
  absl::StatusOr<Array<To>> CopyElements(const TypedElements<Plain>& typed,
                                         Allocator& allocator) const;

  bool present_ = false;
  int dtype_ = 0;
  int encoding_ = 0;
  RopeView raw_;
  RopeView gaps_;
  std::optional<SharedRange> range_;
  std::optional<Array<char>> shared_;  // Set by ResolveSharedRange; `raw_` then views it.
  bool may_change_ = true;
  TypedElements<int32_t> int32s_;
  TypedElements<int64_t> int64s_;
  TypedElements<float> floats_;
};

}  // namespace sparseprep
