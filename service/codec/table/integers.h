// Reads and writes unaligned arrays of integers whose type is known only at run time.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/base/arrow_type.h"
#include "service/codec/tensor/convert.h"

namespace sparseprep {

// Returns element `index` of an array of integers of `type`.
inline int64_t LoadIntegerOfType(const char* integers, int64_t index, const ArrowType& type) {
  const auto load = [&]<class T>(std::type_identity<T>) -> int64_t {
    const T value = LoadUnaligned<T>(integers + index * sizeof(T));
    if (type.kind != ArrowType::Kind::kUnsigned) return int64_t{value};
    return static_cast<int64_t>(static_cast<std::make_unsigned_t<T>>(value));
  };
  switch (type.width) {
    case 1:
      return load(std::type_identity<int8_t>());
    case 2:
      return load(std::type_identity<int16_t>());
    case 4:
      return load(std::type_identity<int32_t>());
    default:
      return load(std::type_identity<int64_t>());
  }
}

inline void StoreIntegerOfType(char* integers, int64_t index, const ArrowType& type,
                               int64_t value) {
  std::memcpy(integers + index * type.width, &value, type.width);
}

}  // namespace sparseprep
