#pragma once

#include <array>
#include <cstddef>
#include <mutex>

#include "grpcpp/support/byte_buffer.h"

namespace sparseprep {

// Keeps the heap memory of recent replies resident, for the next replies. Thread-safe.
//
// gRPC allocates that memory in small malloc blocks. Once they are free, glibc trims them from the
// top of the heap, and faulting the pages in again costs more than receiving the reply. Holding a
// reply's highest block prevents that, and changes no malloc setting of the process.
class ReceiveMemory {
 public:
  void Retain(const grpc::ByteBuffer& reply);

 private:
  std::mutex mutex_;
  // The highest block of each recent reply. Each thread may use a different heap.
  std::array<grpc::Slice, 8> top_slices_;
  size_t next_index_ = 0;
};

}  // namespace sparseprep
