#include "python/bindings/runner.h"

#include <unistd.h>

#include <chrono>
#include <exception>
#include <new>
#include <tuple>
#include <utility>
#include <variant>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "python/bindings/fork_guard.h"
#include "service/codec/batch_decoder.h"
#include "service/codec/reply.h"
#include "service/codec/tensor/try_convert.h"

namespace sparseprep {
namespace {

// A tensor that no stage changed views the input, which the caller may overwrite after the call.
// A server's result never changes with its input, and neither may this one.
void CopyUnchangedTensors(Result& result, Allocator& allocator) {
  Batch& batch = result.batch;
  const auto copy_if_unowned = [&]<class T>(Array<T>& array) {
    if (array.owner() == nullptr) array = TryCopyAs<T>(array, allocator).value();
  };
  // Narrowing during the copy writes fewer bytes.
  if (!result.narrow_lengths && batch.lengths.owner() == nullptr) {
    result.narrow_lengths = TryCopyAs<uint8_t>(batch.lengths, allocator);
  }
  if (result.narrow_lengths) {
    batch.lengths = {};
    copy_if_unowned(*result.narrow_lengths);
  } else {
    copy_if_unowned(batch.lengths);
  }
  if (const auto* ids = std::get_if<Array<int64_t>>(&batch.values); ids && !ids->owner()) {
    if (auto narrow_ids = TryCopyAs<int32_t>(*ids, allocator))
      batch.values = *std::move(narrow_ids);
  }
  std::visit(copy_if_unowned, batch.values);
  if (batch.weights) copy_if_unowned(*batch.weights);
  if (batch.strides) copy_if_unowned(*batch.strides);
  if (batch.inverse_indices) copy_if_unowned(*batch.inverse_indices);
  if (result.original_lengths) copy_if_unowned(*result.original_lengths);
}

std::string SerializeStats(const Health& health, const Timings& timings) {
  std::vector<StageTime> stage_times;
  stage_times.reserve(kPhaseCount);
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    if (const auto time = timings[static_cast<Phase>(phase)]) {
      stage_times.push_back({kPhaseNames[phase], std::chrono::duration<double>(*time).count()});
    }
  }
  return EncodeReplyStats(stage_times, health);
}

}  // namespace

absl::StatusOr<std::vector<Batch>> ConvertBatches(const std::vector<BatchView>& views,
                                                  const Keys& first_keys, Allocator& allocator) {
  std::vector<Batch> batches;
  batches.reserve(views.size());
  for (const BatchView& view : views) {
    Batch& batch = batches.emplace_back(Batch{
        .keys = view.keys ? *view.keys : first_keys,
        .weights = view.weights,
        .batch_size = view.batch_size,
        .ranks = view.ranks,
        .unsigned_keys = view.unsigned_keys,
    });
    const absl::Status status = SetIntegerTensors(view.integers, allocator, batch);
    if (!status.ok()) return PrependLocation(status, BatchLabel{std::ssize(batches) - 1}, ": ");
  }
  return batches;
}

Runner::Runner(int thread_count, int64_t max_output_bytes)
    : thread_count_(ReserveThreads(thread_count)),
      process_id_(getpid()),
      engine_(std::make_unique<Engine>(
          EngineOptions{.threads = thread_count_, .max_output_bytes = max_output_bytes})) {}

Runner::~Runner() {
  // In a forked child, the engine's destructor could wait for threads that no longer exist.
  if (getpid() != process_id_) std::ignore = engine_.release();
}

absl::StatusOr<RunOutput> Runner::Run(const RunRequest& request) noexcept {
  try {
    return RunOrThrow(request);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {  // For example, oneTBB could not start a thread.
    return absl::InternalError(error.what());
  }
}

absl::StatusOr<RunOutput> Runner::RunOrThrow(const RunRequest& request) {
  if (request.batches.empty() && request.tables.empty()) {
    return MakeInvalidArgumentError("the request has no batches or tables; expected at least one");
  }
  SP_ASSIGN_OR_RETURN(const Program program, plan_cache_.FindOrCompile(request.source));
  SP_ASSIGN_OR_RETURN(const std::vector<Batch> batches,
                      ConvertBatches(request.batches, program.keys(), allocator_));
  Timings timings;
  RunOptions options = request.options;
  options.allocator = &allocator_;
  options.timings = &timings;
  options.narrow_ids = options.narrow_lengths = true;
  SP_ASSIGN_OR_RETURN(Result result, batches.empty()
                                         ? engine_->RunTables(program, request.tables, options)
                                         : engine_->Run(program, batches, options));

  RunOutput output{.result = std::move(result)};
  CopyUnchangedTensors(output.result, allocator_);
  output.has_input_keys = !batches.empty() && output.result.batch.keys == program.keys();
  output.serialized_stats = SerializeStats(output.result.health, timings);
  return output;
}

}  // namespace sparseprep
