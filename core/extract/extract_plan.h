// The compiled form of `extract`, and of the later stages that are fused into it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/extract/converter.h"
#include "core/ir/id_rule.h"
#include "core/ir/row_chunk.h"
#include "sparseprep/keys.h"
#include "sparseprep/plan.h"

namespace sparseprep {

struct FeaturePlan {
  // Null for a cross.
  ConverterPointer converter;
  // An index into the column names that the plan was compiled for.
  int32_t column = 0;
  std::string separator;

  std::vector<std::shared_ptr<const FeaturePlan>> inputs;
  uint64_t salt = 0;
  // The number of columns that the feature reads, counting repeats.
  int64_t column_count = 1;
};

struct RowLimit {
  int32_t max_length = kMaxElements;
  Truncate::Keep keep = Truncate::Keep::kFirst;

  bool IsSet() const { return max_length < kMaxElements; }
};

struct ExtractedKeyPlan {
  std::shared_ptr<const FeaturePlan> feature;
  std::optional<int32_t> weight_column;

  // A fused `truncate`. The keys of an aligned group have the same limit.
  RowLimit limit;
  // Fused hashes, for signed and for unsigned ids.
  std::vector<HashRule> hashes;
  std::vector<HashRule> unsigned_hashes;
};

struct ExtractPlan {
  Keys keys;
  std::vector<ExtractedKeyPlan> key_plans;
  // The aligned groups, and a group of one for every other key.
  std::vector<std::vector<int32_t>> groups;
  // Whether the plan lists no features, so that every table must have the same columns.
  bool reads_all_columns = false;
};

}  // namespace sparseprep
