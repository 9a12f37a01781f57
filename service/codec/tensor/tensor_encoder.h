#pragma once

#include <cstdint>
#include <span>
#include <variant>

#include "absl/status/status.h"
#include "service/codec/tensor/tensor_format.h"
#include "service/codec/wire/wire_writer.h"
#include "sparseprep/allocator.h"
#include "sparseprep/batch.h"

namespace sparseprep {
namespace v1 {
class Tensor;
}
class SharedOutput;

using StoredLengths = std::variant<Array<int32_t>, Array<uint8_t>>;

// Writes Tensor fields. An array that is already in its wire format is referenced, not copied.
class TensorEncoder {
 public:
  // If `shared` is not null, large tensors are written to it as long as they fit.
  TensorEncoder(TensorFormat format, Allocator& allocator, SharedOutput* shared = nullptr)
      : format_(format), allocator_(allocator), shared_(shared) {}

  // Adds field `number` to `message`. The tensor has dtype `type`, regardless of the storage width
  // of `integers`.
  void AddIntegers(WireWriter& message, int number, const Integers& integers, IdType type);
  // Adds an int32 tensor that may have one byte for each element in shared memory too.
  void AddLengths(WireWriter& message, int number, const StoredLengths& lengths);
  void AddFloats(WireWriter& message, int number, const Array<float>& floats);

  // Returns an error if a tensor was omitted because it exceeds protobuf's message size limit.
  const absl::Status& status() const { return status_; }

 private:
  template <class Plain, class Stored>
  void AddTensor(WireWriter& message, int number, const Array<Stored>& array,
                 bool is_lengths = false);

  TensorFormat format_;
  Allocator& allocator_;
  SharedOutput* shared_;
  absl::Status status_;
};

// Fills an empty message with the typed form of a tensor of Plain elements.
template <class Plain, class Stored>
void FillTypedTensor(std::span<const Stored> elements, v1::Tensor& tensor);

}  // namespace sparseprep
