#pragma once

#include "core/cuda/jobs.h"
#include "core/cuda/session.h"
#include "core/ir/output_plan.h"

namespace sparseprep::cuda {

// Stages the rules of `plan`. The result has no mask, destinations or offsets yet.
KeyRules StageRules(const KeyPlan& plan, Session& session);

}  // namespace sparseprep::cuda
