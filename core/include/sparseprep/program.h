#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "sparseprep/keys.h"
#include "sparseprep/plan.h"

namespace sparseprep {

inline constexpr int64_t kMaxStages = 64;
inline constexpr int64_t kMaxKeys = 65536;
inline constexpr int64_t kMaxShards = 65536;
// Bounds the size of a program, because each stage may store constants for every key.
inline constexpr int64_t kMaxKeysTimesStages = 8 * kMaxKeys;

// A plan validated and resolved for one list of keys, so that running it needs no name lookup.
// Immutable, cheap to copy, and safe to run from many threads at once.
class Program {
 public:
  // `keys` are those of a request's first batch, or the column names of its first table. For an
  // invalid plan, returns INVALID_ARGUMENT with the stage and the reason.
  static absl::StatusOr<Program> Compile(const Plan& plan, const Keys& keys);

  const Keys& keys() const;

  // An upper bound on the program's memory usage.
  size_t bytes() const;

  // Internal to the engine.
  struct CompiledPlan;
  const CompiledPlan& compiled_plan() const { return *compiled_plan_; }

 private:
  explicit Program(std::shared_ptr<const CompiledPlan> compiled)
      : compiled_plan_(std::move(compiled)) {}

  std::shared_ptr<const CompiledPlan> compiled_plan_;
};

}  // namespace sparseprep
