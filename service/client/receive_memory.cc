#include "service/client/receive_memory.h"

#include <algorithm>
#include <vector>

namespace sparseprep {
namespace {

// glibc keeps this much free memory by default.
constexpr size_t kMinReplyBytes = size_t{128} << 10;
// Bounds the free memory that stays resident in each heap.
constexpr size_t kMaxReplyBytes = size_t{64} << 20;

}  // namespace

void ReceiveMemory::Retain(const grpc::ByteBuffer& reply) {
  const size_t size = reply.Length();
  std::vector<grpc::Slice> slices;
  if (size < kMinReplyBytes || size > kMaxReplyBytes || !reply.Dump(&slices).ok()) return;
  // A very short slice is stored inline, so its address is not that of a block.
  std::erase_if(slices, [](const grpc::Slice& slice) { return slice.size() < sizeof(slice); });
  const auto top = std::ranges::max_element(slices, {}, &grpc::Slice::begin);
  if (top == slices.end()) return;
  const std::lock_guard lock(mutex_);
  top_slices_[next_index_++ % top_slices_.size()] = *top;
}

}  // namespace sparseprep
