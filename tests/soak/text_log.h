#pragma once

#include <cstdint>
#include <random>

#include "tests/support/cases.h"

namespace sparseprep::soak {

// Returns a request with one table, whose plan extracts, hashes and partitions about 10 ids a row.
// The columns are "site" (text), "history" (lists of text), "country" (dictionary-encoded text) and
// "tags" (text with a separator).
test::Request GenerateTextLogRequest(int32_t row_count, std::mt19937& random);

}  // namespace sparseprep::soak
