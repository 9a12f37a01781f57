#pragma once

#include <algorithm>
#include <cstddef>

namespace sparseprep {

// Estimates the size of a plan's next result from the peaks of its recent ones, since the fan-out
// of `expand` can change with every request. Overestimates are cheap: unwritten pages use no
// memory.
class ResultSizeEstimate {
 public:
  // Returns the result's size divided by `request_size`, which must be positive.
  double EstimateRatio(size_t request_size) const {
    if (!has_result_) return kInitialRatio;
    // A small request's ratio would overestimate a large request's result without limit.
    const double peak_size_ratio = peak_size_ / static_cast<double>(request_size);
    return std::clamp(peak_size_ratio, last_ratio_, peak_ratio_);
  }

  void Record(size_t request_size, size_t result_size) {
    const auto size = static_cast<double>(result_size);
    has_result_ = true;
    last_ratio_ = size / static_cast<double>(request_size);
    peak_ratio_ = std::max(last_ratio_, peak_ratio_ * kPeakDecay);
    peak_size_ = std::max(size, peak_size_ * kPeakDecay);
  }

 private:
  static constexpr double kInitialRatio = 2;
  // A peak halves in 44 calls.
  static constexpr double kPeakDecay = 63.0 / 64;

  bool has_result_ = false;
  double last_ratio_ = 0;
  double peak_ratio_ = 0;
  double peak_size_ = 0;
};

}  // namespace sparseprep
