// Reads and writes SharedRange messages.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "service/codec/wire/rope.h"
#include "service/codec/wire/wire_writer.h"

namespace sparseprep {

struct SharedRange {
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Reads one occurrence of a field, nested in `depth` messages, into `range`.
absl::Status MergeSharedRange(RopeView message, int depth, SharedRange& range);

void AddSharedRange(WireWriter& message, int number, SharedRange range);

}  // namespace sparseprep
