#pragma once

#include "python/bindings/python_api.h"
#include "python/bindings/runner.h"

namespace sparseprep {

// Returns the fields of a Python `Result`, whose arrays take over the memory of `output`.
// `input_keys` is the list of the first batch's keys.
nb::dict BuildResultFields(const RunOutput& output, const nb::list& input_keys);

}  // namespace sparseprep
