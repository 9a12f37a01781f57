// The reference implementation: the stages as docs/stages.md defines them, run one at a time on
// plain lists of rows. It shares no code with the engine, and favours clarity over speed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sparseprep/batch.h"
#include "sparseprep/result.h"
#include "tests/support/cases.h"

namespace sparseprep::test {

struct ReferenceOutput {
  std::vector<std::string> keys;
  IdType id_type = IdType::kInt64;
  int64_t batch_size = 0;
  int64_t ranks = 1;
  std::optional<std::vector<int32_t>> strides;
  std::optional<std::vector<int32_t>> inverse_indices;
  Tensors tensors;
  // Each shard's keys, as indices into `keys`.
  std::vector<std::vector<int32_t>> shard_keys;
  bool has_placement = false;
  std::vector<int32_t> offsets;
  std::vector<int32_t> ids_per_key;
  std::vector<int32_t> unsigned_keys;
  std::optional<std::vector<int64_t>> reverse_indices;
  std::optional<std::vector<int32_t>> original_lengths;
  // `health.keys` is always set.
  Health health;
};

// The expected result of an invalid request, which must fail with INVALID_ARGUMENT.
struct ExpectedError {
  std::string reason;
  // The locations of the invalid elements. If there are any, the error message must contain one.
  std::vector<std::string> locations;
};

using ExpectedResult = std::variant<ReferenceOutput, ExpectedError>;

// Does not enforce the engine's size limits.
ExpectedResult RunReference(const Request& request);

}  // namespace sparseprep::test
