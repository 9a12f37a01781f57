#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "service/codec/wire/rope.h"
#include "service/codec/wire/wire_reader.h"
#include "sparseprep/allocator.h"

namespace sparseprep {

// The decoded elements of a typed field. They take up to eight times their wire size, so they are
// allocated from an Allocator, which accounts for them, instead of in a std::vector.
template <class T>
class TypedElements {
 public:
  // Appends `count` uninitialized elements and returns them.
  std::span<T> Extend(size_t count, Allocator& allocator) {
    if (size_ + count > buffer_.size()) {
      Buffer<T> larger(allocator, std::max(size_ + count, 2 * size_));
      std::ranges::copy(span(), larger.data());
      buffer_ = std::move(larger);
    }
    size_ += count;
    return buffer_.span().subspan(size_ - count, count);
  }

  // Appends the elements of a packed or unpacked field. Returns false if `payload` is malformed.
  bool AppendField(RopeView payload, Allocator& allocator) {
    if constexpr (std::is_floating_point_v<T>) {
      if (payload.size() % sizeof(T) != 0) return false;
      payload.CopyTo(Extend(payload.size() / sizeof(T), allocator).data());
      return true;
    } else {
      size_t count = 0;
      payload.ForEachChunk([&](std::string_view chunk) {
        count += std::ranges::count_if(chunk, [](char byte) { return (byte & 0x80) == 0; });
      });
      for (T& element : Extend(count, allocator)) {
        uint64_t value = 0;
        if (!ReadVarint(payload, value)) return false;
        element = static_cast<T>(value);
      }
      return payload.empty();
    }
  }

  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  std::span<const T> span() const { return buffer_.span().first(size_); }
  Array<T> ToArray() const { return Buffer<T>(buffer_).Finish().Slice(0, size_); }

 private:
  Buffer<T> buffer_;
  size_t size_ = 0;
};

}  // namespace sparseprep
