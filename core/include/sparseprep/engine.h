// Runs plans on the CPU, or on a GPU.
//
//   Plan plan{.tables = {{"ad", 1000}}, .stages = {Merge{}, Expand{}, Partition{.shards = 8}}};
//   absl::StatusOr<Program> program = Program::Compile(plan, batches[0].keys);
//   Engine engine({.threads = 4});
//   absl::StatusOr<Result> result = engine.Run(*program, batches);
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sparseprep/allocator.h"
#include "sparseprep/batch.h"
#include "sparseprep/device.h"
#include "sparseprep/program.h"
#include "sparseprep/result.h"
#include "sparseprep/table.h"
#include "sparseprep/timings.h"

namespace sparseprep {

struct EngineOptions {
  // The maximum number of threads that work on large requests at once, including calling threads.
  int threads = 1;

  // The minimum size of a parallel task, in ids plus rows. A request smaller than twice this size
  // runs entirely on the calling thread.
  int64_t min_task_size = int64_t{1} << 16;

  // A larger result is rejected before it is allocated. Ids count at the width of their id type.
  int64_t max_output_bytes = int64_t{1} << 30;

  // Allocates results and scratch memory. Default: a BufferPool that the engine owns.
  std::shared_ptr<Allocator> allocator;

  // If set, this GPU partitions the ids and compares rows for `dedup`. If it fails, the request
  // reruns on the CPU. Transfers are fastest from a BufferPool that has the device's pinner.
  std::shared_ptr<Device> device;
};

struct RunOptions {
  // Lets the result store kInt64 ids in 32 bits if the plan or the input guarantees that they fit.
  bool narrow_ids = false;

  // Requests `Result::offsets` and `Result::ids_per_key`.
  bool offsets = false;

  // If set, overrides the engine's allocator.
  Allocator* allocator = nullptr;

  // If set, allocates the result's large tensors, except those that share the input's or the
  // engine's memory. Another process may write to this memory: the engine never computes an
  // address from its contents.
  Allocator* result_allocator = nullptr;

  // If set, receives the time of each phase, even when the run fails.
  Timings* timings = nullptr;

  // If set, receives the device statistics of the run.
  DeviceReport* device_report = nullptr;

  // If set, the run returns CANCELLED at the first stage or task that starts after this is true.
  const std::atomic<bool>* cancelled = nullptr;

  // If set, the run returns DEADLINE_EXCEEDED at the first stage or task that starts after it.
  std::optional<std::chrono::steady_clock::time_point> deadline;

  // Requests `Health::keys`.
  bool key_health = false;

  // Lets the result store its lengths in `Result::narrow_lengths`, if each is below 256.
  bool narrow_lengths = false;
};

class ThreadPool;

// Thread-safe. Results do not depend on the thread count, the vector target or the device.
class Engine {
 public:
  explicit Engine(EngineOptions options = {});
  ~Engine();

  // Returns INVALID_ARGUMENT for invalid input, with the batch, key, row and value. Returns
  // RESOURCE_EXHAUSTED if the result exceeds `max_output_bytes` or an allocation fails.
  //
  // Ids and weights may be in memory that another process can write: changing them during the run
  // corrupts only this result. The batches' other tensors must not change.
  absl::StatusOr<Result> Run(const Program& program, std::span<const Batch> batches,
                             const RunOptions& options = {}) const;

  // Runs a program that starts with `extract`. The result shares no memory with `tables`. The
  // contents of all their buffers may change during the run, which corrupts only this result.
  absl::StatusOr<Result> RunTables(const Program& program, std::span<const Table> tables,
                                   const RunOptions& options = {}) const;

  // The engine's allocator, which is also the best one for building input batches.
  Allocator& allocator() const { return *options_.allocator; }

 private:
  EngineOptions options_;
  std::unique_ptr<ThreadPool> threads_;
};

// Returns whether `status` is the error of Engine::Run for an id outside its table.
bool IsIdOutOfRangeError(const absl::Status& status);

}  // namespace sparseprep
