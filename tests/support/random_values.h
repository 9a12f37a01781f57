// Generates the values of random columns, and the features that read them.
#pragma once

#include <cstdint>
#include <string>

#include "sparseprep/feature.h"
#include "tests/support/logical_table.h"
#include "tests/support/random_generator.h"

namespace sparseprep::test {

// The set of values that a column's reader takes.
struct ValueDomain {
  enum class Kind { kWholeNumbers, kNumbers, kWeights, kText, kHex };

  Kind kind = Kind::kWholeNumbers;
  // If positive, the size in bytes of every string.
  int64_t string_size = 0;
};

// Returns any feature but a cross, and sets `domain` to the values that it takes.
Feature::Kind GenerateFeatureKind(RandomGenerator& rng, ValueDomain& domain);
ValueType GenerateValueType(RandomGenerator& rng, ValueDomain domain);

// Generates values of one type, from a distribution that it chooses at random.
class ValueGenerator {
 public:
  ValueGenerator(RandomGenerator& rng, ValueDomain domain, ValueType type);

  // Returns a value in the domain, or a null if the type has no other values.
  Value GeneratePresent();
  Value GeneratePresentOrAbsent();
  Value GenerateAbsent();
  // Returns a value that is outside the domain, if the type has one.
  Value GenerateInvalid();

 private:
  Int128 GenerateInteger(Int128 low, Int128 high);
  Int128 GenerateDecimal();
  double GenerateFloat();
  std::string GenerateHex();

  RandomGenerator& rng_;
  ValueDomain domain_;
  ValueType type_;
  // If positive, the number of distinct values.
  int64_t cardinality_;
  int64_t absent_one_in_;
  bool has_only_nulls_;
};

}  // namespace sparseprep::test
