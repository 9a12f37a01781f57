// Generates seeded random requests that have tables, for plans that start with `extract`.
#pragma once

#include "tests/support/cases.h"
#include "tests/support/logical_table.h"
#include "tests/support/random_generator.h"
#include "tests/support/random_requests.h"

namespace sparseprep::test {

// Returns a request with a valid plan and valid Arrow layouts. A few contain values that a stage
// rejects, which RunReference determines. `scale.max_batches` limits the table count.
Request GenerateTableRequest(RandomGenerator& rng, const Scale& scale);

// Encodes `table` in random Arrow layouts. Each buffer ends where its allocation does.
Table GenerateLayout(RandomGenerator& rng, const LogicalTable& table);

// Applies one mutation to the structure or the buffers of `table`. The result has no reference.
void CorruptTable(RandomGenerator& rng, Table& table);

}  // namespace sparseprep::test
