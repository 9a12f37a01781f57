#include "tests/support/strict_allocator.h"

#include <algorithm>
#include <new>

#include "absl/base/config.h"

namespace sparseprep::test {
namespace {

constexpr std::byte kGarbage{0xA5};
constexpr std::align_val_t kAlign{Allocator::kAlignment};

// No test needs a larger block, and a missing size check must not exhaust the machine's memory.
constexpr size_t kMaxBlockBytes = size_t{1} << 28;

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr size_t kGuardBytes = 0;  // ASan's redzone detects reads as well as writes.
#else
constexpr size_t kGuardBytes = 256;
#endif

}  // namespace

std::shared_ptr<void> StrictAllocator::Allocate(size_t bytes) {
  counts_->bytes_requested += std::min(bytes, kMaxBlockBytes);
  if (remaining_allocations_-- <= 0 || bytes > kMaxBlockBytes) throw std::bad_alloc();
  auto* block = static_cast<std::byte*>(::operator new(bytes + kGuardBytes, kAlign));
  std::fill_n(block, bytes + kGuardBytes, kGarbage);
  ++counts_->live_blocks;
  const int64_t live = counts_->live_bytes += bytes;
  for (int64_t peak = counts_->peak_bytes; peak < live;) {
    if (counts_->peak_bytes.compare_exchange_weak(peak, live)) break;
  }
  return {block, [counts = counts_, bytes](std::byte* released) {
            const std::byte* guard = released + bytes;
            if (std::count(guard, guard + kGuardBytes, kGarbage) != kGuardBytes) ++counts->overruns;
            --counts->live_blocks;
            counts->live_bytes -= bytes;
            ::operator delete(released, kAlign);
          }};
}

}  // namespace sparseprep::test
