#pragma once

#include <string>
#include <vector>

#include "tests/support/cases.h"
#include "tests/support/random_generator.h"
#include "tests/support/random_requests.h"

namespace sparseprep::test {

// Adds duplicate rows, out-of-range ids and unsigned keys to the batches of a valid request, as
// real training logs have. Gives the plan's aligned keys equal lengths, and `sharing_keys` common
// ids.
void EditRows(RandomGenerator& rng, const Scale& scale,
              const std::vector<std::string>& sharing_keys, Request& request);

}  // namespace sparseprep::test
