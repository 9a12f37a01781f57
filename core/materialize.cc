#include "core/materialize.h"

#include <algorithm>
#include <vector>

#include "core/base/status.h"
#include "core/base/thread_pool.h"
#include "core/cpu/coalesce.h"
#include "core/cpu/partitioner.h"
#include "core/cpu/replicate.h"
#include "core/cpu/shard_layout.h"
#include "core/cuda/partitioner.h"
#include "core/rows/id_errors.h"
#include "core/rows/output_size.h"
#include "core/rows/reverse_indices.h"
#include "core/simd/copy.h"

namespace sparseprep {
namespace {

constexpr size_t kPermutationIndex = 1;
static_assert(kPerIdOutputColumns[kPermutationIndex] == &Outputs::permutation);

OutputFormat ChooseOutputFormat(const RowMap& map, std::span<const KeyOutput> key_outputs,
                                const OutputPlan& plan, const RunOptions& options,
                                Allocator& allocator) {
  const bool narrow =
      map.id_type == IdType::kInt32 || (options.narrow_ids && IdsFitInt32(key_outputs, map.wide));
  const bool rows_unchanged =
      plan.shards.size() == 1 && std::ranges::none_of(plan.keys, [](const KeyPlan& key) {
        return key.shard_rule || key.DropsIds();
      });
  // `unique` needs the permutation to find its kept ids in the shards.
  PerIdOutputSet per_id_outputs = plan.per_id_outputs;
  if (map.unique_ids && plan.shards.size() > 1) per_id_outputs.set(kPermutationIndex);
  return {.allocator = options.result_allocator != nullptr ? *options.result_allocator : allocator,
          .wide = !narrow,
          .weighted = map.weighted,
          .per_id_outputs = per_id_outputs,
          .shared_batch = rows_unchanged ? map.unmodified_input : nullptr,
          .ids_unchanged = std::ranges::none_of(plan.keys, &KeyPlan::ChangesIds)};
}

// Returns whether every tensor of the result shares the input's memory.
bool CanPassThrough(const OutputFormat& format) {
  return format.SharesIds() && format.per_id_outputs.none();
}

// Shares the input's tensors with `result`, and range-checks the ids in place. Returns the first
// key with an out-of-range id, or null.
const KeyOutput* PassThroughInput(std::span<const KeyOutput> key_outputs,
                                  const OutputFormat& format, const ThreadPool& threads,
                                  Result& result) {
  const Batch& input = *format.shared_batch;
  const auto id_count = static_cast<int64_t>(Size(input.values));
  Outputs null_outputs{.lengths = AllocateLengths(format, std::ssize(input.lengths), result)};
  AllocateIds(format, id_count, result, null_outputs);
  result.shards = {{.rows = std::ssize(input.lengths), .ids = id_count}};

  // Tasks are equal ranges of the ids, regardless of key boundaries.
  const auto get_start = [](const KeyOutput& key_output) -> int64_t {
    return key_output.chunks.front().first_id;
  };
  const int64_t task_size = std::max<int64_t>(threads.ComputeTaskSize(id_count), 1);
  std::vector<const KeyOutput*> rejected((id_count + task_size - 1) / task_size);
  threads.Run(id_count, rejected.size(), [&](size_t task) {
    const int64_t task_begin = task * task_size;
    const int64_t task_end = task_begin + task_size;
    auto key = std::ranges::upper_bound(key_outputs, task_begin, {}, get_start) - 1;
    for (; key != key_outputs.end() && get_start(*key) < task_end; ++key) {
      const std::optional<int64_t> limit = key->plan->GetRejectLimit();
      const int64_t first = std::max(task_begin, get_start(*key));
      const int64_t count = std::min(task_end, get_start(*key) + key->extent.id_count) - first;
      if (!limit || AreAllBelow(ToColumn(input.values) + first, count, *limit)) continue;
      rejected[task] = &*key;
      return;
    }
  });
  std::erase(rejected, nullptr);
  return rejected.empty() ? nullptr : rejected.front();
}

// Fills the shards, lengths and per-id tensors of `result`. Returns the first key with an
// out-of-range id, or null.
const KeyOutput* WriteShards(std::span<const KeyOutput> key_outputs,
                             const PartitionOptions& options, const OutputFormat& format,
                             bool narrow_lengths, const ExecutionContext& context, Result& result) {
  if (CanPassThrough(format)) return PassThroughInput(key_outputs, format, context.threads, result);
  if (context.device != nullptr) {
    return cuda::PartitionIds(key_outputs, options, format, *context.device, result);
  }
  const Replicator replicator(key_outputs, options, format, context);
  const KeyCoalescer coalescer(replicator.key_outputs(), options, context);
  const KeyOutput* rejected =
      PartitionIds(coalescer.key_outputs(), options, format, context, result, narrow_lengths);
  return rejected == nullptr ? nullptr : &key_outputs[rejected->key];
}

}  // namespace

absl::StatusOr<Result> MaterializeResult(const RowMap& map, const OutputPlan& plan,
                                         const RunOptions& options,
                                         const ExecutionContext& context) {
  const std::vector<KeyOutput> key_outputs = BuildKeyOutputs(map, plan);
  SP_RETURN_IF_ERROR(CheckOutputSize(map, key_outputs, plan, options.offsets, context));

  const PartitionOptions partition_options{.shard_count = std::ssize(plan.shards),
                                           .id_type = map.id_type,
                                           .wide_input = map.wide,
                                           .weighted = map.weighted};
  const OutputFormat format =
      ChooseOutputFormat(map, key_outputs, plan, options, context.allocator);
  Result result{.batch = {.keys = map.keys, .id_type = map.id_type, .batch_size = map.sample_count},
                .health = map.health};
  // The lengths of one shard are no larger than the input's, and can often share their memory.
  const bool narrow_lengths = options.narrow_lengths && plan.shards.size() > 1;
  const KeyOutput* rejected =
      WriteShards(key_outputs, partition_options, format, narrow_lengths, context, result);
  if (rejected != nullptr) return MakeIdOutOfRangeError(map, *rejected);

  if (map.unique_ids) {
    const Column permutation = result.permutation ? ToColumn(*result.permutation) : Column();
    WriteReverseIndices(map, permutation, format, context, result);
    if (!plan.per_id_outputs[kPermutationIndex]) result.permutation.reset();
  }
  for (int32_t key = 0; key < std::ssize(map.keys); ++key) {
    if (map.rows[key].is_unsigned && plan.keys[key].hashes.empty()) {
      result.batch.unsigned_keys.push_back(key);
    }
  }
  if (options.key_health) result.health.keys = CollectKeyHealth(map, key_outputs, result);
  if (plan.has_placement) ListShardKeys(key_outputs, result);
  if (options.offsets) WriteOffsets(key_outputs, context.threads, format.allocator, result);
  if (plan.partitioned) result.health.shard_imbalance = ComputeImbalance(key_outputs, result);
  return result;
}

}  // namespace sparseprep
