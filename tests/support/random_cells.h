#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/logical_table.h"
#include "tests/support/random_generator.h"
#include "tests/support/random_values.h"

namespace sparseprep::test {

struct CellOptions {
  ValueDomain domain;
  // If not empty, each string joins any number of positions.
  std::string separator;
  // If false, tokens may contain part of the separator, which may change the position counts.
  bool has_exact_lengths = true;
  // Puts an invalid value or a wrong position count in one cell, if the column's type allows it.
  bool has_fault = false;
};

// Appends a cell of the shape and types of `column` for each position count in `lengths`. A scalar
// represents a count of 0 by an absent value.
void GenerateCells(RandomGenerator& rng, const CellOptions& options,
                   const std::vector<int64_t>& lengths, LogicalColumn& column);

}  // namespace sparseprep::test
