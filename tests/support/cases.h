// Reads the JSON files in tests/conformance. Each line has a request and the output of the baseline
// operator (FBGEMM or Caffe2) for it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sparseprep/batch.h"
#include "sparseprep/plan.h"
#include "sparseprep/table.h"
#include "tests/support/logical_table.h"

namespace sparseprep::test {

struct Request {
  Plan plan;
  std::vector<Batch> batches;
  // A plan that starts with `extract` has tables instead of batches. The engine reads `tables`, and
  // the reference reads the same values from `logical_tables`.
  std::vector<Table> tables;
  std::vector<LogicalTable> logical_tables;
};

// The output tensors, with all shards concatenated and all ids widened to 64 bits.
struct Tensors {
  std::vector<int64_t> rows_per_shard;
  std::vector<int64_t> ids_per_shard;
  std::vector<int64_t> lengths;
  std::vector<int64_t> values;
  // Weights are stored as bits, so that NaNs and signed zeros compare exactly.
  std::optional<std::vector<uint32_t>> weight_bits;
  std::optional<std::vector<int64_t>> positions;
  std::optional<std::vector<int64_t>> permutation;
};

struct Case {
  std::string name;
  Request request;
  Tensors expected;
};

// Both functions throw std::exception if the input is unreadable or malformed.
Plan ParsePlan(std::string_view json);
std::vector<Case> LoadCases(const std::filesystem::path& path);

}  // namespace sparseprep::test
