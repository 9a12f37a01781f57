#pragma once

#include "python/bindings/python_api.h"

namespace sparseprep {

// Adds the classes and functions that import and copy tables.
void DefineTableFunctions(nb::module_& module);

}  // namespace sparseprep
