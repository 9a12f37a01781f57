#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sparseprep/array.h"

namespace sparseprep {

// A serialized message in chunks of any size and alignment, as a transport reads and writes it.
using Rope = std::vector<Array<char>>;

size_t Size(const Rope& rope);

// Returns a rope with one chunk.
Rope ToRope(std::string bytes);

// Returns a byte view of `array` that shares ownership of its memory.
template <class T>
Array<char> AsBytes(const Array<T>& array) {
  return {{reinterpret_cast<const char*>(array.data()), array.size() * sizeof(T)}, array.owner()};
}

// A range of bytes in a rope, which must outlive the view. No `count` argument may exceed size().
class RopeView {
 public:
  RopeView() = default;
  explicit RopeView(const Rope& rope) : next_chunk_(rope.data()), size_(Size(rope)) { Skip(0); }
  explicit RopeView(std::span<const char> bytes) : chunk_(bytes), size_(bytes.size()) {}

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  // Returns the longest contiguous prefix, which is empty only if the view is empty.
  std::string_view front() const { return {chunk_.data(), std::min(chunk_.size(), size_)}; }

  // Returns front() with the owner of its chunk. The view must not be empty.
  Array<char> ShareFront() const {
    return {front(), next_chunk_ != nullptr ? next_chunk_[-1].owner() : nullptr};
  }

  RopeView First(size_t count) const {
    RopeView first = *this;
    first.size_ = count;
    return first;
  }

  void Skip(size_t count) {
    size_ -= count;
    if (size_ == 0) return;
    while (count >= chunk_.size()) {
      count -= chunk_.size();
      chunk_ = (next_chunk_++)->span();
    }
    chunk_ = chunk_.subspan(count);
  }

  // Removes the first `count` bytes and returns them.
  RopeView Take(size_t count) {
    const RopeView first = First(count);
    Skip(count);
    return first;
  }

  template <class Visitor>
  void ForEachChunk(Visitor visit) const {
    for (RopeView remaining = *this; !remaining.empty(); remaining.Skip(remaining.front().size())) {
      visit(remaining.front());
    }
  }

  void CopyTo(void* destination) const;
  void AppendTo(std::string& text) const;
  bool StartsWith(std::string_view prefix) const;

 private:
  std::span<const char> chunk_;  // May extend beyond the end of the view.
  const Array<char>* next_chunk_ = nullptr;
  size_t size_ = 0;
};

std::string Flatten(const Rope& rope);

}  // namespace sparseprep
