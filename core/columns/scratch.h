#pragma once

#include <algorithm>
#include <cstdint>

#include "sparseprep/allocator.h"

namespace sparseprep {

// Reusable, uninitialised memory. It allocates nothing for small sizes, since a table may have
// thousands of short columns.
template <class T>
class Scratch {
 public:
  explicit Scratch(Allocator& allocator) : allocator_(allocator) {}

  // Returns capacity for `size` elements, and invalidates the previous contents.
  T* Reserve(int64_t size) {
    if (size <= kInlineSize) return inline_elements_;
    const auto capacity = static_cast<int64_t>(buffer_.size());
    if (size > capacity) buffer_ = Buffer<T>(allocator_, std::max(size, capacity + capacity / 2));
    return buffer_.data();
  }

 private:
  static constexpr int64_t kInlineSize = 512;

  Allocator& allocator_;
  Buffer<T> buffer_;
  T inline_elements_[kInlineSize];
};

}  // namespace sparseprep
