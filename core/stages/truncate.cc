// `truncate` shortens the lengths of physical rows, and advances their starts if it keeps the last
// ids. Its cost is the same before and after `expand`.
#include <algorithm>
#include <utility>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/extract/extract_plan.h"
#include "core/simd/rows.h"
#include "core/stages/compile_context.h"

namespace sparseprep {
namespace {

// A chunk with at least one row that is longer than `limit`.
struct Truncation {
  size_t key;
  RowChunk* chunk;
  int32_t limit;
};

// `buffer` must have two elements per physical row.
void TruncateChunk(const Truncation& truncation, Truncate::Keep keep, int32_t* buffer) {
  RowChunk& chunk = *truncation.chunk;
  const int32_t row_count = chunk.physical_row_count;
  int32_t* lengths = buffer;
  int32_t* starts = buffer + row_count;
  ComputeRowOffsets(chunk, starts);
  TruncateRowLengths(chunk, truncation.limit, /*keep_last=*/keep == Truncate::Keep::kLast, lengths,
                     starts);

  const LengthSummary summary = SummarizeLengths(lengths, row_count);
  chunk.lengths = lengths;
  chunk.starts = starts;
  chunk.packed = false;
  chunk.uniform_length = summary.GetUniformLength();
  chunk.physical_id_count = static_cast<int32_t>(summary.sum);
  chunk.logical_id_count = chunk.expanded ? CountIds(chunk, 0, chunk.sample_count) : summary.sum;
}

void ApplyTruncate(const std::vector<int32_t>& limits, Truncate::Keep keep, RowMap& map,
                   Allocator& allocator) {
  std::vector<Truncation> truncations;
  int64_t row_count = 0;
  for (size_t key = 0; key < limits.size(); ++key) {
    for (RowChunk& chunk : map.rows[key].chunks) {
      if (chunk.physical_id_count <= limits[key]) continue;
      const int32_t max_length =
          chunk.uniform_length != RowChunk::kRagged
              ? chunk.uniform_length
              : SummarizeLengths(chunk.lengths, chunk.physical_row_count).max;
      if (max_length <= limits[key]) continue;
      truncations.push_back({.key = key, .chunk = &chunk, .limit = limits[key]});
      row_count += chunk.physical_row_count;
    }
  }
  if (truncations.empty()) return;

  int32_t* buffer = map.AllocateOwned<int32_t>(allocator, 2 * row_count).data();
  for (const Truncation& truncation : truncations) {
    const int64_t id_count = truncation.chunk->logical_id_count;
    TruncateChunk(truncation, keep, buffer);
    map.CountTruncatedIds(truncation.key, id_count - truncation.chunk->logical_id_count);
    buffer += 2 * int64_t{truncation.chunk->physical_row_count};
  }
  map.unmodified_input = nullptr;
}

absl::StatusOr<int32_t> CheckLimit(int64_t limit) {
  if (limit < 0) return MakeInvalidArgumentError("limit is ", limit, ", which is negative");
  return static_cast<int32_t>(std::min(limit, kMaxElements));
}

absl::StatusOr<std::vector<int32_t>> ResolveLimits(const Truncate& truncate,
                                                   const CompileContext& context) {
  if (const int64_t* common_limit = std::get_if<int64_t>(&truncate.limit)) {
    SP_ASSIGN_OR_RETURN(const int32_t limit, CheckLimit(*common_limit));
    return std::vector<int32_t>(context.keys().size(), limit);
  }
  std::vector<int32_t> limits(context.keys().size(), kMaxElements);
  for (const auto& [name, requested_limit] : std::get<PerKey<int64_t>>(truncate.limit)) {
    SP_ASSIGN_OR_RETURN(const int32_t key, context.ResolveKeyIndex("limit", name));
    const absl::StatusOr<int32_t> limit = CheckLimit(requested_limit);
    if (!limit.ok()) return PrependLocation(limit.status(), KeyLabel{name}, ": ");
    limits[key] = *limit;
  }
  return limits;
}

void ApplySmallestLimitToGroups(const KeyGroups& groups, std::vector<int32_t>& limits) {
  for (const std::vector<int32_t>& group : groups) {
    int32_t limit = kMaxElements;
    for (const int32_t key : group) limit = std::min(limit, limits[key]);
    for (const int32_t key : group) limits[key] = limit;
  }
}

// Moves limits to `extract`, which then need not convert the values that they remove.
void FuseWithExtract(Truncate::Keep keep, std::vector<int32_t>& limits, CompileContext& context) {
  for (size_t key = 0; key < context.can_fuse_with_extract.size(); ++key) {
    RowLimit& fused = context.compiled.extract_plan->key_plans[key].limit;
    if (!context.can_fuse_with_extract[key] || fused.IsSet()) continue;
    fused = {.max_length = std::exchange(limits[key], kMaxElements), .keep = keep};
  }
}

}  // namespace

absl::Status CompileStage(const Truncate& truncate, CompileContext& context) {
  SP_ASSIGN_OR_RETURN(std::vector<int32_t> limits, ResolveLimits(truncate, context));
  ApplySmallestLimitToGroups(context.aligned_groups, limits);
  FuseWithExtract(truncate.keep, limits, context);
  context.compiled.row_steps.push_back(
      {Phase::kTruncate,
       [limits, keep = truncate.keep](RowMap& map, const ExecutionContext& execution_context) {
         ApplyTruncate(limits, keep, map, execution_context.allocator);
         return absl::OkStatus();
       }});
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Truncate& /*truncate*/) { return {}; }

}  // namespace sparseprep
