#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "sparseprep/array.h"

namespace sparseprep {

// The engine's source of memory. Implementations are thread-safe.
class Allocator {
 public:
  static constexpr size_t kAlignment = 64;

  virtual ~Allocator() = default;

  // Returns uninitialised, aligned memory, which may outlive the allocator. Throws std::bad_alloc.
  virtual std::shared_ptr<void> Allocate(size_t bytes) = 0;
};

// Page-locks memory blocks, so that a GPU can copy them while the CPU does other work. Thread-safe.
class Pinner {
 public:
  virtual ~Pinner() = default;

  // Blocks are whole pages. If pinning fails, the block stays usable, with slower transfers.
  virtual void Pin(void* block, size_t bytes) noexcept = 0;
  virtual void Unpin(void* block) noexcept = 0;
};

// Caches released blocks for reuse, because a page fault costs more than writing the page.
class BufferPool final : public Allocator {
 public:
  static constexpr size_t kDefaultIdleBytes = size_t{1} << 30;

  // Caches at most `max_idle_bytes` of released blocks, and evicts the least recently used first.
  // If `pinner` is set, every block of at least 32 KiB is pinned.
  explicit BufferPool(size_t max_idle_bytes = kDefaultIdleBytes,
                      std::shared_ptr<Pinner> pinner = nullptr);

  std::shared_ptr<void> Allocate(size_t bytes) override;
  size_t idle_bytes() const;

 private:
  class FreeLists;
  std::shared_ptr<FreeLists> free_lists_;
};

// A writable array. Its elements start uninitialised.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Allocator& allocator, size_t size)
      : memory_(allocator.Allocate(size * sizeof(T))), size_(size) {}

  T* data() const { return static_cast<T*>(memory_.get()); }
  size_t size() const { return size_; }
  T& operator[](size_t index) const { return data()[index]; }
  std::span<T> span() const { return {data(), size_}; }

  // Transfers the memory to a read-only array.
  Array<T> Finish() && {
    const std::span<const T> items = span();
    return {items, std::move(memory_)};
  }

 private:
  std::shared_ptr<void> memory_;
  size_t size_ = 0;
};

}  // namespace sparseprep
