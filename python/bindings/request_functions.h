#pragma once

#include "python/bindings/python_api.h"

namespace sparseprep {

// Adds the classes and functions that serialize a request's batches or tables.
void DefineRequestFunctions(nb::module_& module);

}  // namespace sparseprep
