// Converts a whole array to a type that its elements may not fit in.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "service/codec/tensor/convert.h"
#include "sparseprep/allocator.h"
#include "sparseprep/array.h"

namespace sparseprep {

// Returns whether an evenly spaced sample of `array` fits in To.
template <class To, class From>
bool SampleFits(const Array<From>& array) {
  constexpr size_t kSampleCount = 31;
  for (size_t i = 0; i < array.size(); i += array.size() / kSampleCount + 1) {
    if (!std::in_range<To>(array[i])) return false;
  }
  return true;
}

// Returns a copy of `array` with elements of type To, or nullopt if an element does not fit.
template <class To, class From>
std::optional<Array<To>> TryCopyAs(const Array<From>& array, Allocator& allocator) {
  if constexpr (!std::is_same_v<To, From>) {
    if (!SampleFits<To>(array)) return std::nullopt;
  }
  Buffer<To> buffer(allocator, array.size());
  const auto* bytes = reinterpret_cast<const char*>(array.data());
  const StoreMode store_mode = ChooseStoreMode(array.size() * sizeof(To));
  if (Convert<From>(bytes, array.size(), buffer.data(), store_mode) < array.size()) {
    return std::nullopt;
  }
  return std::move(buffer).Finish();
}

}  // namespace sparseprep
