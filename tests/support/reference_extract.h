// The reference implementation of `extract`, on the values of tables and not on their layouts.
#pragma once

#include <string>
#include <vector>

#include "sparseprep/plan.h"
#include "tests/support/logical_table.h"
#include "tests/support/rows.h"

namespace sparseprep::test {

// Returns one batch for each table, or throws ExpectedError for invalid values. It does not
// validate the options of the features.
std::vector<Rows> ExtractTables(const Extract& stage,
                                const std::vector<std::vector<std::string>>& aligned,
                                const std::vector<LogicalTable>& tables);

}  // namespace sparseprep::test
