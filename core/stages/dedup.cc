// `dedup` dictionary-encodes each key's rows, combines the codes of grouped keys, and keeps the row
// of the first sample with each combination. It copies ids only for keys that must be rewritten.
#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/base/thread_pool.h"
#include "core/cpu/parallel_ranges.h"
#include "core/cpu/rewrite.h"
#include "core/cpu/unique_rows.h"
#include "core/cuda/row_matcher.h"
#include "core/rows/output_size.h"
#include "core/simd/rows.h"
#include "core/stages/compile_context.h"

namespace sparseprep {
namespace {

using Group = std::vector<int32_t>;

struct DedupStep {
  std::vector<Group> groups;
  // The keys that get one row per sample.
  std::vector<int32_t> other_keys;
  // Hashes taken from the output plan. They are applied first, because they can make rows equal.
  std::vector<KeyPlan> pending_hashes;
};

// The result of deduplicating one key.
struct DedupResult {
  RowChunk chunk;
  const int32_t* input_row_indices;
  // Owns the arrays of `chunk` and `input_row_indices`, if they were allocated for this result.
  Array<int32_t> memory;
  // The id count of all samples before deduplication.
  int64_t input_id_count;
};

// Gathers the rows of `first_samples`. `input` needs row offsets and one logical row per sample.
DedupResult GatherSampleRows(std::span<const int32_t> first_samples, const RowChunk& input,
                             const int32_t* input_row_indices, const ExecutionContext& context) {
  const auto row_count = static_cast<int32_t>(first_samples.size());
  Buffer<int32_t> memory(context.allocator, 3 * first_samples.size());
  int32_t* lengths = memory.data();
  int32_t* starts = lengths + row_count;
  int32_t* source_rows = starts + row_count;
  ParallelRanges(row_count, row_count, context).Run([&](size_t, int32_t begin, int32_t end) {
    // The stores cannot alias a local copy, so the loops vectorize.
    const RowChunk rows = input;
    for (int32_t i = begin; i < end; ++i) source_rows[i] = rows.GetPhysicalRow(first_samples[i]);
    for (int32_t i = begin; i < end; ++i) starts[i] = rows.GetRowStart(source_rows[i]);
    for (int32_t i = begin; i < end; ++i) lengths[i] = rows.GetRowLength(source_rows[i]);
    if (input_row_indices == nullptr) return;
    for (int32_t i = begin; i < end; ++i) source_rows[i] = input_row_indices[source_rows[i]];
  });

  RowChunk chunk = input;
  chunk.lengths = lengths;
  chunk.starts = starts;
  chunk.physical_row_count = row_count;
  chunk.packed = chunk.expanded = false;
  chunk.logical_id_count = CountIds(chunk, 0, row_count);
  chunk.physical_id_count = static_cast<int32_t>(chunk.logical_id_count);
  return {.chunk = chunk, .input_row_indices = source_rows, .memory = std::move(memory).Finish()};
}

// `first_equal_samples` has, for each sample, the index of the first equal sample. It is null
// unless a GPU has computed it.
void DeduplicateGroup(const Group& group, const RowMap& map, const int32_t* first_equal_samples,
                      int32_t* inverse_indices, std::span<DedupResult> results,
                      const ExecutionContext& context) {
  const auto get_inverse = [&](int32_t key) { return inverse_indices + key * map.sample_count; };
  SampleEquivalenceClasses classes(
      {get_inverse(group.front()), static_cast<size_t>(map.sample_count)}, context);
  std::vector<RowChunk> expanded_chunks;
  std::vector<Buffer<int32_t>> starts;
  for (const int32_t key : group) {
    RowChunk& chunk = expanded_chunks.emplace_back(map.rows[key].chunks.front());
    ExpandChunk(chunk);
    if (!chunk.has_row_offsets()) {
      ComputeRowOffsets(chunk,
                        starts.emplace_back(context.allocator, chunk.physical_row_count).data());
    }
    if (first_equal_samples == nullptr) classes.RefineByRows(chunk, map.weighted);
  }
  if (first_equal_samples != nullptr) classes.AssignFromFirstEqual(first_equal_samples);

  const bool all_distinct = std::ssize(classes.first_samples()) == map.sample_count;
  for (size_t i = 0; i < group.size(); ++i) {
    const KeyRows& rows = map.rows[group[i]];
    DedupResult& result = results[group[i]];
    if (all_distinct && !expanded_chunks[i].expanded) {
      result = {.chunk = rows.chunks.front(), .input_row_indices = rows.input_row_indices};
    } else {
      result = GatherSampleRows(classes.first_samples(), expanded_chunks[i], rows.input_row_indices,
                                context);
    }
    if (i > 0) std::copy_n(get_inverse(group.front()), map.sample_count, get_inverse(group[i]));
    result.chunk.inverse = get_inverse(group[i]);
    result.input_id_count = expanded_chunks[i].logical_id_count;
  }
}

DedupResult GatherRowPerSample(const KeyRows& rows, std::span<int32_t> inverse_indices,
                               const ExecutionContext& context) {
  std::ranges::iota(inverse_indices, 0);
  RowChunk chunk = rows.chunks.front();
  DedupResult result{.chunk = chunk, .input_row_indices = rows.input_row_indices};
  ExpandChunk(chunk);
  if (chunk.expanded) {
    const Buffer<int32_t> starts(context.allocator, chunk.physical_row_count);
    ComputeRowOffsets(chunk, starts.data());
    result = GatherSampleRows(inverse_indices, chunk, rows.input_row_indices, context);
  }
  result.chunk.inverse = inverse_indices.data();
  return result;
}

absl::Status ApplyDedup(const DedupStep& step, RowMap& map, const ExecutionContext& context) {
  SP_RETURN_IF_ERROR(CheckSamplesHaveRows(map));
  SP_RETURN_IF_ERROR(CheckInverseIndicesSize(map, context));
  const size_t key_count = map.keys.size();
  std::vector<size_t> keys_to_rewrite;
  for (size_t key = 0; key < key_count; ++key) {
    if (map.rows[key].chunks.size() > 1 || step.pending_hashes[key].ChangesIds()) {
      keys_to_rewrite.push_back(key);
    }
  }
  SP_RETURN_IF_ERROR(RewriteKeys(map, keys_to_rewrite, step.pending_hashes, context));

  int64_t job_size = 0;
  for (const KeyRows& key : map.rows) {
    job_size += key.chunks.front().physical_id_count + kDedupCostPerRow * map.sample_count;
  }
  Buffer<int32_t> inverse_indices(context.allocator, key_count * map.sample_count);
  std::vector<DedupResult> results(key_count);
  const Array<int32_t> device_matches = context.device != nullptr
                                            ? cuda::MatchSamples(map, step.groups, *context.device)
                                            : Array<int32_t>();
  context.threads.Run(job_size, step.groups.size(), [&](size_t group) {
    const int32_t* first_equal_samples =
        device_matches.empty() ? nullptr : device_matches.data() + group * map.sample_count;
    DeduplicateGroup(step.groups[group], map, first_equal_samples, inverse_indices.data(), results,
                     context);
  });
  // The ratio covers only the keys that are deduplicated.
  int64_t other_id_count = 0;
  for (const int32_t key : step.other_keys) {
    results[key] = GatherRowPerSample(
        map.rows[key], inverse_indices.span().subspan(key * map.sample_count, map.sample_count),
        context);
    other_id_count += std::min(results[key].chunk.logical_id_count, kMaxElements);
  }

  const std::span<RowChunk> chunks = map.AllocateOwned<RowChunk>(context.allocator, key_count);
  double input_id_count = 0;
  int64_t output_id_count = 0;
  for (size_t key = 0; key < key_count; ++key) {
    if (results[key].chunk.lengths != map.rows[key].chunks.front().lengths)
      map.unmodified_input = nullptr;
    chunks[key] = results[key].chunk;
    map.rows[key].chunks = chunks.subspan(key, 1);
    map.rows[key].input_row_indices = results[key].input_row_indices;
    map.RetainMemory(results[key].memory.owner(), results[key].memory.span().size_bytes());
    input_id_count += static_cast<double>(results[key].input_id_count);
    output_id_count += chunks[key].logical_id_count;
    // A key's row is stored once per distinct row of its group, so the id count can grow.
    SP_RETURN_IF_ERROR(CheckElementCount(output_id_count, "ids"));
  }
  SP_RETURN_IF_ERROR(CheckOutputBytes(output_id_count * GetBytesPerId(map), context));
  const int64_t kept_id_count = output_id_count - other_id_count;
  map.health.dedup_ratio =
      kept_id_count > 0 ? input_id_count / static_cast<double>(kept_id_count) : 1;
  map.is_variable_batch = map.has_inverse_indices = true;
  map.strides.reset();
  map.ranks = 1;
  map.inverse_indices = std::move(inverse_indices).Finish();
  map.RetainMemory(map.inverse_indices->owner(), map.inverse_indices->span().size_bytes());
  return absl::OkStatus();
}

// Returns the connected components of both lists of groups, with a group for every other key.
KeyGroups MergeGroups(const KeyGroups& first, const KeyGroups& second, size_t key_count) {
  std::vector<int32_t> parents(key_count);
  std::ranges::iota(parents, 0);
  const auto find_root = [&](int32_t key) {
    while (parents[key] != key) key = parents[key] = parents[parents[key]];
    return key;
  };
  for (const KeyGroups* groups : {&first, &second}) {
    for (const Group& group : *groups) {
      for (const int32_t key : group) parents[find_root(key)] = find_root(group.front());
    }
  }
  KeyGroups merged(key_count);
  for (int32_t key = 0; key < std::ssize(parents); ++key) merged[find_root(key)].push_back(key);
  std::erase(merged, Group());
  return merged;
}

}  // namespace

absl::Status CompileStage(const Dedup& dedup, CompileContext& context) {
  const size_t key_count = context.keys().size();
  SP_ASSIGN_OR_RETURN(const KeyGroups groups, context.ResolveKeyGroups("groups", dedup.groups));
  SP_ASSIGN_OR_RETURN(const std::vector<int32_t> keys, context.ResolveKeysOption(dedup.keys));
  DedupStep step{.pending_hashes = std::vector<KeyPlan>(key_count)};
  std::vector<bool> is_listed(key_count);
  for (const int32_t key : keys) is_listed[key] = true;
  for (const Group& group : groups) {
    for (const int32_t key : group) {
      if (is_listed[key]) continue;
      return MakeLocatedError("groups names ", KeyLabel{context.keys()[key]},
                              ", which is not in keys");
    }
  }
  // Aligned keys must keep equal rows, so they are deduplicated together.
  for (Group& group : MergeGroups(groups, context.aligned_groups, key_count)) {
    const bool is_deduplicated =
        std::ranges::any_of(group, [&](int32_t key) { return is_listed[key]; });
    for (const int32_t key : group) {
      if (is_listed[key] != is_deduplicated) {
        return MakeLocatedError("keys omits ", KeyLabel{context.keys()[key]},
                                ", which is aligned with a key that it lists");
      }
      KeyPlan& plan = context.compiled.output_plan.keys[key];
      if (is_deduplicated) {
        step.pending_hashes[key] = TakePendingHashes(plan);
      } else {
        step.other_keys.push_back(key);
      }
    }
    if (is_deduplicated) step.groups.push_back(std::move(group));
  }
  context.compiled.row_steps.push_back(
      {Phase::kDedup,
       [step = std::move(step)](RowMap& map, const ExecutionContext& execution_context) {
         return ApplyDedup(step, map, execution_context);
       }});
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Dedup& /*dedup*/) { return {}; }

}  // namespace sparseprep
