#include "sparseprep/engine.h"

#include <new>
#include <optional>
#include <utility>
#include <variant>

#include "core/base/status.h"
#include "core/base/thread_pool.h"
#include "core/cpu/pack.h"
#include "core/cuda/session.h"
#include "core/extract/extract_rows.h"
#include "core/materialize.h"
#include "core/pass_through.h"
#include "core/rows/key_checks.h"
#include "core/rows/output_size.h"
#include "core/rows/validate.h"
#include "core/rows/variable_batch.h"
#include "core/stages/compile_context.h"

namespace sparseprep {
namespace {

// The batches or the tables of a request.
using Input = std::variant<std::span<const Batch>, std::span<const Table>>;

absl::Status CheckInputCount(const Program::CompiledPlan& compiled, size_t count,
                             const char* unit) {
  if (count == 0)
    return MakeInvalidArgumentError("the request has no ", unit, "; expected at least one");
  if (count == 1 || compiled.has_merge) return absl::OkStatus();
  return MakeInvalidArgumentError(
      "the request has ", count, " ", unit, ", so its plan must ",
      compiled.extract_plan ? "have merge after extract" : "start with merge");
}

absl::StatusOr<RowMap> ReadInput(const Program::CompiledPlan& compiled,
                                 std::span<const Batch> batches, const RunOptions& /*options*/,
                                 const ExecutionContext& context) {
  if (compiled.extract_plan) {
    return MakeInvalidArgumentError(
        "the plan starts with extract, so it takes tables, not batches");
  }
  SP_RETURN_IF_ERROR(CheckInputCount(compiled, batches.size(), "batches"));
  const std::shared_ptr<const Batch> packed = PackTinyBatches(batches, context);
  const PhaseTimer timer(context, Phase::kValidate);
  const bool is_merge_only = compiled.has_merge && compiled.row_steps.size() == 1;
  absl::StatusOr<RowMap> map =
      ValidateBatches(packed ? std::span(packed.get(), 1) : batches, compiled.input_keys,
                      is_merge_only, context.allocator);
  if (!map.ok()) return map;
  if (packed) {
    RecordPackedOrigin(batches, *map, context.allocator);
    map->memory.push_back(packed);
  }
  if (map->id_type == IdType::kInt32) SP_RETURN_IF_ERROR(compiled.int32_status);
  SP_RETURN_IF_ERROR(CheckAlignedKeys(*map, compiled.aligned_groups));
  return map;
}

absl::StatusOr<RowMap> ReadInput(const Program::CompiledPlan& compiled,
                                 std::span<const Table> tables, const RunOptions& options,
                                 const ExecutionContext& context) {
  if (!compiled.extract_plan) {
    return MakeInvalidArgumentError("the request has tables, so its plan must start with extract");
  }
  SP_RETURN_IF_ERROR(CheckInputCount(compiled, tables.size(), "tables"));
  const PhaseTimer timer(context, Phase::kExtract);
  return ExtractRows(*compiled.extract_plan, compiled.input_keys.keys(), tables, options.key_health,
                     context);
}

// Validates `input` and applies the row stages.
absl::StatusOr<RowMap> BuildRowMap(const Program::CompiledPlan& compiled, const Input& input,
                                   const RunOptions& options, const ExecutionContext& context) {
  absl::StatusOr<RowMap> map =
      std::visit([&](auto items) { return ReadInput(compiled, items, options, context); }, input);
  if (!map.ok()) return map;
  const int64_t input_bytes = map->memory_bytes;
  for (const RowStep& step : compiled.row_steps) {
    context.ThrowIfCancelled();
    const PhaseTimer timer(context, step.phase);
    SP_RETURN_IF_ERROR(step.apply(*map, context));
    SP_RETURN_IF_ERROR(CheckIntermediateBytes(map->memory_bytes - input_bytes, context));
  }
  return map;
}

absl::StatusOr<Result> ExecutePlan(const Program::CompiledPlan& compiled, const Input& input,
                                   const RunOptions& options, const ExecutionContext& context) {
  if (const auto* batches = std::get_if<std::span<const Batch>>(&input);
      batches != nullptr && batches->size() == 1) {
    std::optional<Result> result = TryPassThrough(compiled, batches->front(), options, context);
    if (result) return *std::move(result);
  }
  SP_ASSIGN_OR_RETURN(const RowMap map, BuildRowMap(compiled, input, options, context));
  context.ThrowIfCancelled();
  const Phase output_phase = compiled.output_plan.partitioned ? Phase::kPartition : Phase::kGather;
  absl::StatusOr<Result> result = [&] {
    const PhaseTimer timer(context, output_phase);
    return MaterializeResult(map, compiled.output_plan, options, context);
  }();
  if (result.ok() && map.is_variable_batch) {
    // Merged inverse indices are written last, once it is known that no later stage drops them.
    const PhaseTimer timer(context, compiled.has_merge ? Phase::kMerge : output_phase);
    SP_RETURN_IF_ERROR(WriteVariableBatchTensors(map, context, result->batch));
  }
  return result;
}

// Returns nullopt if the request must fall back to the CPU.
std::optional<absl::StatusOr<Result>> TryExecuteOnDevice(Device& device,
                                                         const Program::CompiledPlan& compiled,
                                                         const Input& input,
                                                         const RunOptions& options,
                                                         ExecutionContext context) {
  if (!device.fault().ok()) return std::nullopt;
  DeviceReport unused_report;
  DeviceReport& report = options.device_report != nullptr ? *options.device_report : unused_report;
  const Timings initial_timings = options.timings != nullptr ? *options.timings : Timings();
  try {
    cuda::Session session(device.stream_pool(), context, report);
    context.device = &session;
    report.used = true;
    return ExecutePlan(compiled, input, options, context);
  } catch (const cuda::DeviceError& error) {
    report = {.fallback = device.stream_pool().RecordError(error)};
    if (options.timings != nullptr) *options.timings = initial_timings;
    return std::nullopt;
  }
}

absl::StatusOr<Result> RunProgram(const EngineOptions& engine, const ThreadPool& threads,
                                  const Program& program, const Input& input,
                                  const RunOptions& options) {
  const ExecutionContext context{
      .allocator = options.allocator != nullptr ? *options.allocator : *engine.allocator,
      .threads = threads,
      .max_output_bytes = engine.max_output_bytes,
      .timings = options.timings,
      .cancelled = options.cancelled,
      .deadline = options.deadline};
  try {
    if (engine.device != nullptr) {
      auto result =
          TryExecuteOnDevice(*engine.device, program.compiled_plan(), input, options, context);
      if (result) return *std::move(result);
    }
    return ExecutePlan(program.compiled_plan(), input, options, context);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const RunCancelled&) {
    return absl::CancelledError("the run was cancelled");
  } catch (const DeadlineExceeded&) {
    return absl::DeadlineExceededError("the run did not finish by its deadline");
  }
}

}  // namespace

Engine::Engine(EngineOptions options)
    : options_(std::move(options)),
      threads_(std::make_unique<ThreadPool>(options_.threads, options_.min_task_size)) {
  if (options_.allocator != nullptr) return;
  options_.allocator = std::make_shared<BufferPool>(
      BufferPool::kDefaultIdleBytes, options_.device ? options_.device->pinner() : nullptr);
}

Engine::~Engine() = default;

absl::StatusOr<Result> Engine::Run(const Program& program, std::span<const Batch> batches,
                                   const RunOptions& options) const {
  return RunProgram(options_, *threads_, program, batches, options);
}

absl::StatusOr<Result> Engine::RunTables(const Program& program, std::span<const Table> tables,
                                         const RunOptions& options) const {
  return RunProgram(options_, *threads_, program, tables, options);
}

}  // namespace sparseprep
