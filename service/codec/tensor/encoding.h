#pragma once

#include <cstdint>
#include <type_traits>

#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {

// Calls `visit` with the std::type_identity of the element type of `encoding`, which for
// ENCODING_PLAIN is `Plain`.
template <class Plain, class Visitor>
auto VisitEncoding(v1::Encoding encoding, Visitor visit) {
  switch (encoding) {
    case v1::ENCODING_INT8:
      return visit(std::type_identity<int8_t>());
    case v1::ENCODING_UINT8:
      return visit(std::type_identity<uint8_t>());
    case v1::ENCODING_INT16:
      return visit(std::type_identity<int16_t>());
    case v1::ENCODING_UINT16:
      return visit(std::type_identity<uint16_t>());
    case v1::ENCODING_INT32:
      return visit(std::type_identity<int32_t>());
    case v1::ENCODING_UINT32:
      return visit(std::type_identity<uint32_t>());
    default:
      return visit(std::type_identity<Plain>());
  }
}

// The dtype of tensors whose elements are T.
template <class T>
inline constexpr v1::DType kDType = std::is_same_v<T, float>     ? v1::DTYPE_FLOAT32
                                    : std::is_same_v<T, int32_t> ? v1::DTYPE_INT32
                                                                 : v1::DTYPE_INT64;

}  // namespace sparseprep
