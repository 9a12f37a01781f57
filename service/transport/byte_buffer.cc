#include "service/transport/byte_buffer.h"

#include <memory>
#include <vector>

namespace sparseprep {

absl::StatusOr<Rope> TakeRope(grpc::ByteBuffer& buffer) {
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (const grpc::Status status = buffer.Dump(slices.get()); !status.ok()) {
    return absl::InternalError(status.error_message());
  }
  buffer.Clear();
  Rope rope;
  rope.reserve(slices->size());
  for (const grpc::Slice& slice : *slices) {
    rope.emplace_back(std::span(reinterpret_cast<const char*>(slice.begin()), slice.size()),
                      slices);
  }
  return rope;
}

grpc::ByteBuffer ToByteBuffer(const Rope& rope) {
  using Owner = std::shared_ptr<const void>;
  std::vector<grpc::Slice> slices;
  slices.reserve(rope.size());
  for (const Array<char>& piece : rope) {
    slices.emplace_back(
        const_cast<char*>(piece.data()), piece.size(),
        [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(piece.owner()));
  }
  return {slices.data(), slices.size()};
}

}  // namespace sparseprep
