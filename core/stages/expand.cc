// `expand` copies no ids: it marks each chunk so that its rows are read through its inverse
// indices.
#include "core/base/status.h"
#include "core/stages/compile_context.h"

namespace sparseprep {
namespace {

absl::Status ApplyExpand(RowMap& map, const ExecutionContext& context) {
  if (!map.is_variable_batch) return absl::OkStatus();
  SP_RETURN_IF_ERROR(CheckSamplesHaveRows(map));
  for (const KeyRows& key : map.rows) {
    for (RowChunk& chunk : key.chunks) {
      ExpandChunk(chunk);
      if (chunk.expanded) map.unmodified_input = nullptr;
    }
  }
  ComputeExpandedRowOffsets(map, context.allocator);
  map.is_variable_batch = map.has_inverse_indices = false;
  map.strides.reset();
  map.ranks = 1;
  map.inverse_indices.reset();
  return absl::OkStatus();
}

}  // namespace

absl::Status CompileStage(const Expand& /*expand*/, CompileContext& context) {
  context.compiled.row_steps.push_back({Phase::kExpand, ApplyExpand});
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Expand& /*expand*/) { return {}; }

}  // namespace sparseprep
