#pragma once

#include "core/base/execution_context.h"
#include "core/cpu/id_groups.h"

namespace sparseprep::cuda {

// The GPU implementation of EncodeIdGroups in core/cpu/id_groups.h.
EncodedIdGroups EncodeIdGroups(const IdGroups& input, Session& session);

}  // namespace sparseprep::cuda
