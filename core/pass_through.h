#pragma once

#include <optional>

#include "core/base/execution_context.h"
#include "core/stages/compile_context.h"
#include "sparseprep/engine.h"

namespace sparseprep {

// The fast path for a plan that only checks a fixed batch. It builds no row map, whose cost for
// each key would exceed that of reading a tiny key. Returns nullopt if the path does not apply or
// the batch may be invalid; the regular path then runs, and reports any error.
std::optional<Result> TryPassThrough(const Program::CompiledPlan& compiled, const Batch& batch,
                                     const RunOptions& options, const ExecutionContext& context);

}  // namespace sparseprep
