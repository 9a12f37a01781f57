#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/cases.h"
#include "tests/support/random_generator.h"
#include "tests/support/random_requests.h"

namespace sparseprep::test {

// Inserts random stages between the merge and the partition of a valid request, and adds data that
// exercises them: duplicate and near-duplicate rows, out-of-range ids, and aligned and unsigned
// keys. Expand and dedup are inserted only if `has_sample_rows` is true.
void AddRandomStages(RandomGenerator& rng, const Scale& scale, bool has_sample_rows,
                     Request& request);

// Inserts random stages before the partition of a request whose plan extracts `keys`. The first are
// often truncate and hash, which the engine fuses with extract.
void AddStagesAfterExtract(RandomGenerator& rng, const std::vector<std::string>& keys,
                           Request& request);

}  // namespace sparseprep::test
