#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sparseprep/client.h"

namespace sparseprep {

struct BatchShape {
  int sample_count = 8192;
  int key_count = 26;
  // The mean row length. Lengths are uniform in [1, 2 * ids_per_row - 1].
  int ids_per_row = 8;
  int shard_count = 8;
  uint64_t seed = 0;
};

// One of the two lists is empty.
struct LoadRequest {
  std::vector<Batch> batches;
  std::vector<Table> tables;
};

// The plan of a load test, and the requests that it cycles through.
struct LoadRequests {
  EncodedPlan plan;
  std::vector<LoadRequest> requests;
  CallOptions options;
};

// Generates uniformly distributed int64 ids, and a plan that partitions them by block.
absl::StatusOr<LoadRequests> GenerateRequests(const BatchShape& shape);

// Reads the JSON request in `file`. Its tensors and columns are sent as raw bytes, even if the file
// has typed lists.
absl::StatusOr<LoadRequests> ReadRequests(const std::string& file);

}  // namespace sparseprep
