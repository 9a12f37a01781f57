#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <utility>
#include <variant>
#include <vector>

namespace sparseprep {

// A read-only array that keeps its memory alive. Copies and slices share that memory, so they are
// cheap, and any number of threads may read it.
template <class T>
class Array {
 public:
  using value_type = T;

  Array() = default;

  // Views `items`, which must be aligned for T. If `owner` is null, the caller must keep them
  // alive while this array, or a result that may share it, is in use.
  Array(std::span<const T> items, std::shared_ptr<const void> owner)
      : items_(items), owner_(std::move(owner)) {}

  explicit Array(std::vector<T> items) {
    auto owner = std::make_shared<const std::vector<T>>(std::move(items));
    items_ = *owner;
    owner_ = std::move(owner);
  }

  Array(std::initializer_list<T> items) : Array(std::vector<T>(items)) {}

  const T* data() const { return items_.data(); }
  size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size(); }
  const T& operator[](size_t index) const { return items_[index]; }

  std::span<const T> span() const { return items_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }
  Array Slice(size_t first, size_t count) const { return {items_.subspan(first, count), owner_}; }

 private:
  std::span<const T> items_;
  std::shared_ptr<const void> owner_;
};

// An array of 32-bit or 64-bit integers.
using Integers = std::variant<Array<int32_t>, Array<int64_t>>;

inline size_t Size(const Integers& integers) {
  return std::visit([](const auto& array) { return array.size(); }, integers);
}

}  // namespace sparseprep
