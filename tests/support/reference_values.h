// The reference implementation of each feature, for a single value.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sparseprep/feature.h"
#include "tests/support/logical_table.h"

namespace sparseprep::test {

// Returns whether `value` is a null, a NaN or an empty string.
bool IsAbsent(const Value& value);

// These functions return nullopt if they cannot take `value`, which is not absent.
std::optional<int64_t> ConvertToId(const Feature::Kind& kind, const Value& value, ValueType type);
std::optional<float> ConvertToWeight(const Value& value, ValueType type);

// Returns whether the ids that `kind` makes from values of `type` are unsigned.
bool HasUnsignedIds(const Feature::Kind& kind, ValueType type);

std::vector<std::string> SplitText(const std::string& text, const std::string& separator);
int64_t HashCombination(const std::vector<int64_t>& ids, uint64_t salt);

}  // namespace sparseprep::test
