#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>

namespace sparseprep {

// The separately timed parts of a run. The pass that writes the result's ids is kPartition, or
// kGather if the plan has no `partition`; other phases exclude work that is fused into that pass.
// GPU transfers count as kToDevice and kFromDevice only.
enum class Phase {
  kValidate,
  kMerge,
  kExpand,
  kDedup,
  kSelect,
  kTruncate,
  kBounds,
  kGather,
  kPartition,
  kExtract,
  kDrop,
  kUnique,
  kToDevice,
  kFromDevice
};

inline constexpr auto kPhaseNames = std::to_array<std::string_view>(
    {"validate", "merge", "expand", "dedup", "select", "truncate", "bounds", "gather", "partition",
     "extract", "drop", "unique", "to_device", "from_device"});
inline constexpr size_t kPhaseCount = kPhaseNames.size();
static_assert(kPhaseCount == std::to_underlying(Phase::kFromDevice) + 1,
              "kPhaseNames needs one name for each Phase");

// Wall time by phase. A phase that did not run has no value.
class Timings {
 public:
  using Duration = std::chrono::steady_clock::duration;

  void Add(Phase phase, Duration elapsed) {
    auto& total = totals_[std::to_underlying(phase)];
    total = total.value_or(Duration::zero()) + elapsed;
  }

  // Returns the total time of the transfers to and from the GPU.
  Duration InTransfers() const {
    return (*this)[Phase::kToDevice].value_or(Duration::zero()) +
           (*this)[Phase::kFromDevice].value_or(Duration::zero());
  }

  std::optional<Duration> operator[](Phase phase) const {
    return totals_[std::to_underlying(phase)];
  }

 private:
  std::array<std::optional<Duration>, kPhaseCount> totals_;
};

}  // namespace sparseprep
