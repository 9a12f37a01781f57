// Generates seeded random requests, biased toward edge cases: the boundaries of tiles, vectors,
// blocks and integer widths.
#pragma once

#include <cstdint>

#include "tests/support/cases.h"
#include "tests/support/random_generator.h"

namespace sparseprep::test {

struct Scale {
  int64_t max_batches = 1;
  int64_t max_keys = 1;
  int64_t max_samples = 1;  // per batch
  int64_t max_ids = 1;      // per key and batch, approximately
};

struct GeneratorOptions {
  Scale scale;
  bool row_stages = true;
  bool partition = true;
  // Adds any stages in any order, along with duplicate rows and out-of-range ids.
  bool any_stages = false;
};

// Returns a valid request, except that with `any_stages` a few contain ids that a stage rejects.
Request GenerateRandomRequest(RandomGenerator& rng, const GeneratorOptions& options);

// Applies one small mutation, which usually makes `request` invalid. RunReference determines
// whether it did.
void CorruptRequest(RandomGenerator& rng, Request& request);

// Sets one scalar in the plan or in a batch to a value near a power of two, up to the limits of
// int64. The request may then be too large for RunReference.
void SetExtremeValue(RandomGenerator& rng, Request& request);

}  // namespace sparseprep::test
