// The part of a call that needs no Python object, and so runs without the GIL.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/codec/batch_decoder.h"
#include "service/codec/program_source.h"
#include "service/server/processor/plan_cache.h"
#include "sparseprep/engine.h"

namespace sparseprep {

// A batch as Python holds it. The arrays view the caller's memory, and have no owner.
struct BatchView {
  // Unset if they equal the first batch's keys, which are in the ProgramSource.
  std::optional<Keys> keys;
  IntegerTensors integers;
  std::optional<Array<float>> weights;
  int64_t batch_size = 0;
  int64_t ranks = 1;
  std::vector<int32_t> unsigned_keys;
};

// Narrows the int64 tensors that a Batch stores in 32 bits, and views the others.
absl::StatusOr<std::vector<Batch>> ConvertBatches(const std::vector<BatchView>& views,
                                                  const Keys& first_keys, Allocator& allocator);

struct RunRequest {
  ProgramSource source;
  // At most one of these two has elements.
  std::vector<BatchView> batches;
  std::span<const Table> tables;
  // The runner sets `allocator`, `timings`, `narrow_ids` and `narrow_lengths`.
  RunOptions options;
};

struct RunOutput {
  // It shares no memory with the request.
  Result result;
  bool has_input_keys = false;
  // A ProcessResponse with only its timings and health.
  std::string serialized_stats;
};

// An engine and its cache of programs. Thread-safe.
class Runner {
 public:
  Runner(int thread_count, int64_t max_output_bytes);
  ~Runner();

  absl::StatusOr<RunOutput> Run(const RunRequest& request) noexcept;

  int thread_count() const { return thread_count_; }

 private:
  absl::StatusOr<RunOutput> RunOrThrow(const RunRequest& request);

  const int thread_count_;
  const pid_t process_id_;
  std::unique_ptr<Engine> engine_;
  // It is separate from the engine, so that a forked child can free it.
  BufferPool allocator_;
  PlanCache plan_cache_;
};

}  // namespace sparseprep
