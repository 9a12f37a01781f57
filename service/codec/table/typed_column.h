#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/codec/tensor/typed_elements.h"
#include "service/codec/wire/wire_reader.h"
#include "sparseprep/allocator.h"
#include "sparseprep/table.h"

namespace sparseprep {

// Converts the typed form of one Column message to Arrow's layout.
class TypedColumnDecoder {
 public:
  explicit TypedColumnDecoder(Allocator& allocator) : allocator_(allocator) {}

  // Ignores a field that is not part of the typed form.
  absl::Status ReadField(const Field& field);

  // Whether no typed field has elements.
  bool empty() const { return CountElementFields() == 0 && lengths_.empty(); }

  absl::StatusOr<ColumnChunk> ToChunk() const;

 private:
  bool AppendString(RopeView text);
  int CountElementFields() const;
  ColumnChunk MakeElementChunk() const;

  Allocator& allocator_;
  // A message is smaller than 2 GiB, so offsets into its strings fit in int32.
  TypedElements<int32_t> string_offsets_;
  TypedElements<char> string_bytes_;
  TypedElements<int64_t> int64s_;
  TypedElements<uint64_t> uint64s_;
  TypedElements<double> doubles_;
  TypedElements<int32_t> lengths_;
};

}  // namespace sparseprep
