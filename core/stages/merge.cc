// The row map already lists each key's chunks in batch order, which concatenates the
// batches. `merge` only adds padding and discards the input's strides.
#include "core/base/status.h"
#include "core/stages/compile_context.h"

namespace sparseprep {
namespace {

constexpr int32_t kEmptyRowLength = 0;
const Source kEmptySource;

// Appends samples that all use one empty row.
void AppendEmptySamples(RowMap& map, int32_t sample_count) {
  for (KeyRows& key : map.rows) {
    std::span<RowChunk>& chunks = key.chunks;
    chunks = {chunks.data(), chunks.size() + 1};
    chunks.back() = {.source = &kEmptySource,
                     .lengths = &kEmptyRowLength,
                     .physical_row_count = 1,
                     .sample_count = sample_count,
                     .packed = true};
    if (!map.is_variable_batch) ExpandChunk(chunks.back());
  }
  map.sample_count += sample_count;
  map.unmodified_input = nullptr;
  map.inverse_indices.reset();
}

absl::Status ApplyMerge(const Merge& merge, RowMap& map) {
  SP_RETURN_IF_ERROR(CheckSamplesHaveRows(map));
  const int64_t sample_count = merge.pad_to.value_or(map.sample_count);
  if (sample_count < map.sample_count) {
    return MakeInvalidArgumentError("merge: pad_to is ", sample_count, ", but the batches hold ",
                                    map.sample_count, " samples");
  }
  if (sample_count > kMaxElements) {
    return absl::ResourceExhaustedError(absl::StrCat("merge: the result would have ", sample_count,
                                                     " samples; the limit is ", kMaxElements));
  }
  if (sample_count > map.sample_count) AppendEmptySamples(map, sample_count - map.sample_count);
  map.has_inverse_indices = map.is_variable_batch;
  map.strides.reset();
  map.ranks = 1;
  return absl::OkStatus();
}

}  // namespace

absl::Status CompileStage(const Merge& merge, CompileContext& context) {
  if (context.stage_index != (context.compiled.extract_plan ? 1 : 0)) {
    return MakeInvalidArgumentError("merge may only come first, or after extract");
  }
  if (merge.pad_to.value_or(0) < 0) {
    return MakeInvalidArgumentError("pad_to is ", *merge.pad_to, ", which is negative");
  }
  context.compiled.has_merge = true;
  context.compiled.row_steps.push_back(
      {Phase::kMerge,
       [merge](RowMap& map, const ExecutionContext&) { return ApplyMerge(merge, map); }});
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Merge& /*merge*/) { return {}; }

}  // namespace sparseprep
