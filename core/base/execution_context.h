#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <optional>

#include "absl/status/status.h"
#include "sparseprep/allocator.h"
#include "sparseprep/timings.h"

namespace sparseprep {

class ThreadPool;

namespace cuda {
class Session;
}

// Thrown when a run must stop. Engine::Run catches them, as it does std::bad_alloc.
struct RunCancelled : std::exception {};
struct DeadlineExceeded : std::exception {};

// The resources and limits of one call of Engine::Run.
struct ExecutionContext {
  Allocator& allocator;
  const ThreadPool& threads;
  int64_t max_output_bytes;
  Timings* timings;
  // The GPU session that partitions ids and compares rows, or null to use the CPU.
  cuda::Session* device = nullptr;
  const std::atomic<bool>* cancelled = nullptr;
  std::optional<std::chrono::steady_clock::time_point> deadline;

  void ThrowIfCancelled() const {
    if (cancelled != nullptr && cancelled->load(std::memory_order_relaxed)) throw RunCancelled();
    if (deadline && std::chrono::steady_clock::now() >= *deadline) throw DeadlineExceeded();
  }
};

// Adds its own lifetime to a phase's time.
class PhaseTimer {
 public:
  PhaseTimer(const ExecutionContext& context, Phase phase)
      : timings_(context.timings), phase_(phase) {
    if (timings_ != nullptr) start_ = GetTimeExcludingTransfers();
  }
  ~PhaseTimer() {
    if (timings_ != nullptr) timings_->Add(phase_, GetTimeExcludingTransfers() - start_);
  }
  PhaseTimer(const PhaseTimer&) = delete;
  PhaseTimer& operator=(const PhaseTimer&) = delete;

 private:
  // Returns the current time minus the time spent in GPU transfers, which are separate phases.
  std::chrono::steady_clock::time_point GetTimeExcludingTransfers() const {
    return std::chrono::steady_clock::now() - timings_->InTransfers();
  }

  Timings* timings_;
  Phase phase_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace sparseprep
