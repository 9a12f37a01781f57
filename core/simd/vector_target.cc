#include "sparseprep/vector_target.h"

#include <cstdint>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "hwy/targets.h"
#include "sparseprep/keys.h"

namespace sparseprep {
namespace {

// The list is cached because, once a target is selected, Highway reports only that target.
const std::vector<int64_t>& GetSupportedTargets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

std::vector<std::string> VectorTargets() {
  std::vector<std::string> names;
  for (const int64_t target : GetSupportedTargets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

std::string ActiveVectorTarget() {
  return hwy::TargetName(hwy::SupportedAndGeneratedTargets().front());
}

absl::Status UseVectorTarget(std::string_view name) {
  for (const int64_t target : GetSupportedTargets()) {
    if (name != hwy::TargetName(target)) continue;
    hwy::SetSupportedTargetsForTest(target);
    return absl::OkStatus();
  }
  return MakeInvalidArgumentError("unknown vector target ", Quote(name), "; this CPU runs ",
                                  absl::StrJoin(VectorTargets(), ", "));
}

}  // namespace sparseprep
