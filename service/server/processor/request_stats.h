#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <optional>
#include <string_view>

#include "sparseprep/device.h"
#include "sparseprep/result.h"
#include "sparseprep/timings.h"

namespace sparseprep {

// The timed stages of a request: queue and decode, then the engine's phases, then encode.
inline constexpr size_t kQueueStage = 0;
inline constexpr size_t kDecodeStage = 1;
inline constexpr size_t kFirstEngineStage = 2;
inline constexpr size_t kEncodeStage = kFirstEngineStage + kPhaseCount;
inline constexpr size_t kStageCount = kEncodeStage + 1;

inline constexpr auto kStageNames = [] {
  std::array<std::string_view, kStageCount> names;
  names[kQueueStage] = "queue";
  names[kDecodeStage] = "decode";
  std::ranges::copy(kPhaseNames, names.begin() + kFirstEngineStage);
  names[kEncodeStage] = "encode";
  return names;
}();

using Seconds = std::chrono::duration<double>;

// One request's timings and counts. After a failure, they cover the stages that ran.
struct RequestStats {
  std::array<std::optional<Seconds>, kStageCount> stages;
  std::optional<bool> plan_was_cached;
  size_t ids_in = 0;
  size_t ids_out = 0;
  size_t bytes_in = 0;
  size_t bytes_out = 0;
  // Bytes transferred in shared memory, which `bytes_in` and `bytes_out` exclude.
  size_t shared_bytes_in = 0;
  size_t shared_bytes_out = 0;
  Health health;
  bool id_was_rejected = false;
  DeviceReport device;
};

class Stopwatch {
 public:
  Seconds elapsed() const { return std::chrono::steady_clock::now() - start_; }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace sparseprep
