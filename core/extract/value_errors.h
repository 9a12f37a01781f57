#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "core/columns/array_view.h"
#include "core/extract/converter.h"
#include "sparseprep/table.h"

namespace sparseprep {

// Returns why `converter` failed on `element` of `view`, with the value, and with advice for the
// table's `library`.
absl::Status ExplainConversionFailure(const Converter& converter, const ArrayView& view,
                                      int64_t element, TableLibrary library);

// Returns "null", "NaN" or "an empty string" for an absent `element`.
const char* DescribeAbsentElement(const ArrayView& view, int64_t element);

}  // namespace sparseprep
