// The canonical form of a table for the protobuf oracle: a message with a row count, a known
// library, only the Arrow form, and only raw buffers.
#pragma once

#include <string>

#include "sparseprep/table.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep::test {

v1::Table ToCanonicalTable(const Table& table);

// Throws ExpectedError if `table` violates a rule. `segment` has the contents of the input segment.
void CanonicalizeTable(v1::Table& table, const std::string& segment);

// Returns the bytes of a message that has `raw` and `shared` fields, or throws ExpectedError.
std::string ResolveBytes(const std::string& raw, const v1::SharedRange* shared,
                         const std::string& segment);

}  // namespace sparseprep::test
