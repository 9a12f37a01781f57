#include "core/pass_through.h"

#include <algorithm>
#include <utility>

#include "core/base/thread_pool.h"
#include "core/rows/fixed_batch.h"
#include "core/simd/copy.h"
#include "core/simd/tiny_keys.h"

namespace sparseprep {
namespace {

// For larger keys, the regular path narrows ids faster, because it checks and converts each tile.
constexpr int64_t kMaxNarrowedIdsPerKey = 1024;

// Returns whether the result has no tensors but the lengths, ids and weights of `batch`.
bool IsResultSameAsInput(const Program::CompiledPlan& compiled, const Batch& batch,
                         const RunOptions& options) {
  const bool widens_ids =
      batch.id_type == IdType::kInt64 && !ToColumn(batch.values).wide() && !options.narrow_ids;
  return !compiled.pass_through_limits.empty() && !options.offsets && !options.key_health &&
         !widens_ids && batch.unsigned_keys.empty();
}

Integers CopyToInt32(const Integers& ids, Allocator& allocator) {
  Buffer<int32_t> narrow_ids(allocator, Size(ids));
  Convert(ToColumn(ids), static_cast<int64_t>(Size(ids)), narrow_ids.data());
  return std::move(narrow_ids).Finish();
}

bool HasValidShape(const Program::CompiledPlan& compiled, const Batch& batch,
                   const ExecutionContext& context) {
  const int64_t row_count = std::ssize(batch.lengths);
  const auto id_count = static_cast<int64_t>(Size(batch.values));
  const bool is_int32 = batch.id_type == IdType::kInt32;
  if (batch.keys != compiled.input_keys.keys() || std::max(row_count, id_count) > kMaxElements ||
      (is_int32 && (ToColumn(batch.values).wide() || !compiled.int32_status.ok())) ||
      !HasFixedShape(batch)) {
    return false;
  }
  const int64_t bytes_per_id = (is_int32 ? 4 : 8) + (batch.weights ? 4 : 0);
  return row_count * 4 + id_count * bytes_per_id <= context.max_output_bytes;
}

}  // namespace

std::optional<Result> TryPassThrough(const Program::CompiledPlan& compiled, const Batch& batch,
                                     const RunOptions& options, const ExecutionContext& context) {
  const auto id_count = static_cast<int64_t>(Size(batch.values));
  // The regular path can check a large batch on several threads.
  if (!IsResultSameAsInput(compiled, batch, options) ||
      context.threads.ComputeTaskSize(id_count) != id_count) {
    return std::nullopt;
  }
  const bool narrows_ids = options.narrow_ids && ToColumn(batch.values).wide() &&
                           std::ranges::all_of(compiled.pass_through_limits, [](int64_t limit) {
                             return limit != kNoIdLimit && limit - 1 <= INT32_MAX;
                           });
  if (narrows_ids && id_count > kMaxNarrowedIdsPerKey * std::ssize(batch.keys)) return std::nullopt;
  if (const PhaseTimer timer(context, Phase::kValidate); !HasValidShape(compiled, batch, context)) {
    return std::nullopt;
  }
  const bool partitioned = compiled.output_plan.partitioned;
  const PhaseTimer timer(context, partitioned ? Phase::kPartition : Phase::kGather);
  const int64_t sample_count = std::ssize(batch.lengths) / std::ssize(batch.keys);
  if (!CheckLengthsAndIds(batch.lengths.data(), sample_count, ToColumn(batch.values), id_count,
                          compiled.pass_through_limits)) {
    return std::nullopt;
  }
  context.ThrowIfCancelled();
  Allocator& allocator =
      options.result_allocator != nullptr ? *options.result_allocator : context.allocator;
  return Result{
      .batch = {.keys = batch.keys,
                .lengths = batch.lengths,
                .values = narrows_ids ? CopyToInt32(batch.values, allocator) : batch.values,
                .id_type = batch.id_type,
                .weights = batch.weights,
                .batch_size = sample_count},
      .shards = {{.rows = std::ssize(batch.lengths), .ids = id_count}},
      .health = {.shard_imbalance = partitioned ? std::optional(1.0) : std::nullopt}};
}

}  // namespace sparseprep
