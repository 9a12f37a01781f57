#pragma once

#include "absl/status/statusor.h"
#include "grpcpp/support/byte_buffer.h"
#include "service/codec/wire/rope.h"

namespace sparseprep {

// Both conversions are zero-copy: the result shares ownership of the source's memory.

// Leaves `buffer` empty.
absl::StatusOr<Rope> TakeRope(grpc::ByteBuffer& buffer);

grpc::ByteBuffer ToByteBuffer(const Rope& rope);

}  // namespace sparseprep
