#pragma once

#include "sparseprep/array.h"
#include "sparseprep/plan.h"

namespace sparseprep {

// Serializes a Plan message. Equal plans produce equal bytes, which the server uses as a cache key.
Array<char> EncodePlan(const Plan& plan);

// Returns the lowest `ProcessResponse.plan_revision` that supports every option that `plan` uses.
int ComputePlanRevision(const Plan& plan);

}  // namespace sparseprep
