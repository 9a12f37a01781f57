#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>

#include "sparseprep/allocator.h"

namespace sparseprep::test {

// Allocates blocks of exactly the requested size, filled with garbage. It counts the blocks,
// detects buffer overruns, and can inject allocation failures.
class StrictAllocator final : public Allocator {
 public:
  struct Counts {
    std::atomic<int64_t> bytes_requested;
    std::atomic<int64_t> live_blocks;
    std::atomic<int64_t> live_bytes;
    std::atomic<int64_t> peak_bytes;
    std::atomic<int64_t> overruns;
  };

  std::shared_ptr<void> Allocate(size_t bytes) override;

  // Makes every allocation after the next `allocation_count` throw std::bad_alloc.
  void FailAfter(int64_t allocation_count) { remaining_allocations_ = allocation_count; }

  const Counts& counts() const { return *counts_; }

 private:
  std::atomic<int64_t> remaining_allocations_ = std::numeric_limits<int64_t>::max();
  // The blocks share ownership of the counters, because they may outlive the allocator.
  std::shared_ptr<Counts> counts_ = std::make_shared<Counts>();
};

}  // namespace sparseprep::test
