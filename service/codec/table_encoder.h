#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "service/codec/wire/wire_writer.h"
#include "sparseprep/table.h"

namespace sparseprep {

// Writable bytes of a request's input segment, which start at `offset` in that segment.
struct SharedBlock {
  std::span<char> bytes;
  uint64_t offset = 0;
};

// Returns the size of a SharedBlock that has capacity for all of the buffers that EncodeTable would
// copy to it. It is a multiple of Allocator::kAlignment.
size_t CountSharedBytes(const Table& table);

// Writes a Table message with every column and whole buffers, so call SelectColumns and TrimTable
// first. Buffers of at least 64 bytes are copied to `block` as long as they fit. The others are
// inline, where the message references the large ones without copying.
absl::StatusOr<WireWriter> EncodeTable(const Table& table, SharedBlock block = {});

}  // namespace sparseprep
