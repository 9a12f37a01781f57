#pragma once

#include <memory>

#include "absl/status/status.h"
#include "sparseprep/device.h"

namespace sparseprep::cuda {

// Runs plans that cover every kernel on `device` and on the CPU. Returns an error that names the
// first plan whose results differ.
absl::Status RunSelfCheck(const std::shared_ptr<Device>& device);

}  // namespace sparseprep::cuda
