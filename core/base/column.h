#pragma once

#include <cstdint>
#include <type_traits>
#include <variant>

#include "core/base/host_device.h"
#include "sparseprep/array.h"

namespace sparseprep {

// A pointer to integers of one of two widths, chosen at run time. CPU kernels dispatch on the width
// once per tile, so their callers need not be templates.
template <class Narrow, class Wide>
class DynamicWidthPointer {
 public:
  using Void = std::conditional_t<std::is_const_v<Narrow>, const void, void>;

  DynamicWidthPointer() = default;
  DynamicWidthPointer(Void* address, bool wide) : address_(address), wide_(wide) {}

  // NOLINTBEGIN(google-explicit-constructor): these convert implicitly, as raw pointers do.
  DynamicWidthPointer(Narrow* address) : DynamicWidthPointer(address, false) {}
  DynamicWidthPointer(Wide* address) : DynamicWidthPointer(address, true) {}
  template <class N, class W>
  DynamicWidthPointer(DynamicWidthPointer<N, W> other)
      : DynamicWidthPointer(other.address(), other.wide()) {}
  // NOLINTEND(google-explicit-constructor)

  SP_HOST_DEVICE explicit operator bool() const { return address_ != nullptr; }
  SP_HOST_DEVICE Void* address() const { return address_; }
  SP_HOST_DEVICE bool wide() const { return wide_; }

  // Calls `function` with the typed pointer.
  template <class Function>
  [[gnu::always_inline]] decltype(auto) Visit(Function&& function) const {
    if (wide_) return function(static_cast<Wide*>(address_));
    return function(static_cast<Narrow*>(address_));
  }

  DynamicWidthPointer operator+(int64_t offset) const {
    return Visit([offset](auto* typed) { return DynamicWidthPointer(typed + offset); });
  }
  DynamicWidthPointer& operator+=(int64_t offset) { return *this = *this + offset; }

  SP_HOST_DEVICE int64_t operator[](int64_t index) const {
    return wide_ ? static_cast<Wide*>(address_)[index] : static_cast<Narrow*>(address_)[index];
  }

  // Narrowing keeps the low bits.
  SP_HOST_DEVICE void Set(int64_t index, int64_t value) const {
    if (wide_) {
      static_cast<Wide*>(address_)[index] = static_cast<Wide>(value);
    } else {
      static_cast<Narrow*>(address_)[index] = static_cast<Narrow>(value);
    }
  }

 private:
  Void* address_ = nullptr;
  bool wide_ = false;
};

// Ids, positions or weights. Kernels only copy weights, so they treat them as 32-bit words.
using Column = DynamicWidthPointer<const int32_t, const int64_t>;
using MutableColumn = DynamicWidthPointer<int32_t, int64_t>;

// The shard of each id: one byte, unless there are more than 256 shards.
using ShardColumn = DynamicWidthPointer<const uint8_t, const uint16_t>;
using MutableShardColumn = DynamicWidthPointer<uint8_t, uint16_t>;

inline Column ToColumn(const Integers& integers) {
  return std::visit([](const auto& array) { return Column(array.data()); }, integers);
}

}  // namespace sparseprep
