// `select` reorders, renames or duplicates the keys' chunk lists.
#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/cpu/rewrite.h"
#include "core/rows/output_size.h"
#include "core/stages/compile_context.h"

namespace sparseprep {
namespace {

struct SelectStep {
  Keys keys;
  Keys request_keys;
  // For each output key, the index of its input key.
  std::vector<int32_t> sources;
  // Output keys whose input key an earlier output key uses too.
  std::vector<size_t> duplicates;
  // Output keys whose pending hashes run now, and each output key's hashes.
  std::vector<size_t> keys_to_rewrite;
  std::vector<KeyPlan> pending_hashes;
};

template <class Items>
auto GatherItems(const Items& items, const std::vector<int32_t>& indices) {
  std::vector<typename Items::value_type> gathered;
  gathered.reserve(indices.size());
  for (const int32_t index : indices) gathered.push_back(items[index]);
  return gathered;
}

// Later stages edit chunks in place, so each duplicate needs its own. They also read every
// duplicate, so the duplicates count against the output limit.
absl::Status CopyDuplicateChunks(std::span<const size_t> duplicates, RowMap& map,
                                 const ExecutionContext& context) {
  if (duplicates.empty()) return absl::OkStatus();
  int64_t chunk_count = 0;
  for (const size_t key : duplicates) chunk_count += std::ssize(map.rows[key].chunks);
  SP_RETURN_IF_ERROR(CheckIntermediateBytes(chunk_count * sizeof(RowChunk), context));
  int64_t bytes = 0;
  for (const size_t key : duplicates) {
    const Extent physical = ComputePhysicalExtent(map.rows[key].chunks);
    const int64_t index_count = map.has_inverse_indices ? map.sample_count : 0;
    bytes += physical.id_count * GetBytesPerId(map) + (physical.row_count + index_count) * 4;
  }
  SP_RETURN_IF_ERROR(CheckOutputBytes(bytes, context));

  RowChunk* next = map.AllocateOwned<RowChunk>(context.allocator, chunk_count).data();
  for (const size_t key : duplicates) {
    std::span<RowChunk>& chunks = map.rows[key].chunks;
    std::ranges::copy(chunks, next);
    chunks = {next, chunks.size()};
    next += chunks.size();
  }
  return absl::OkStatus();
}

absl::Status ApplySelect(const SelectStep& step, RowMap& map, const ExecutionContext& context) {
  if (map.strides) {
    const int64_t stride_count = std::ssize(step.sources) * map.ranks;
    if (!step.duplicates.empty()) SP_RETURN_IF_ERROR(CheckOutputBytes(stride_count * 4, context));
    Buffer<int32_t> strides(context.allocator, stride_count);
    for (size_t key = 0; key < step.sources.size(); ++key) {
      std::copy_n(map.strides->data() + step.sources[key] * map.ranks, map.ranks,
                  &strides[key * map.ranks]);
    }
    map.strides = std::move(strides).Finish();
  }
  map.keys = step.keys;
  map.request_keys = step.request_keys;
  map.rows = GatherItems(map.rows, step.sources);
  map.inverse_indices.reset();
  map.unmodified_input = nullptr;
  SP_RETURN_IF_ERROR(CopyDuplicateChunks(step.duplicates, map, context));
  return RewriteKeys(map, step.keys_to_rewrite, step.pending_hashes, context);
}

absl::StatusOr<std::vector<int32_t>> ResolveSources(const Select& select,
                                                    const CompileContext& context) {
  if (select.sources.empty()) return context.ResolveKeyIndices("keys", select.keys);
  if (select.sources.size() != select.keys.size()) {
    return MakeInvalidArgumentError("has ", select.keys.size(), " keys and ", select.sources.size(),
                                    " sources; expected a source for each key");
  }
  std::vector<int32_t> sources;
  for (const std::string& name : select.sources) {
    SP_ASSIGN_OR_RETURN(sources.emplace_back(), context.ResolveKeyIndex("sources", name));
  }
  return sources;
}

// Every copy of a key is in that key's group.
KeyGroups MapGroups(const KeyGroups& groups, std::span<const int32_t> sources, size_t key_count) {
  std::vector<int32_t> group_of_key(key_count, -1);
  for (int32_t group = 0; group < std::ssize(groups); ++group) {
    for (const int32_t key : groups[group]) group_of_key[key] = group;
  }
  KeyGroups mapped(groups.size());
  for (int32_t key = 0; key < std::ssize(sources); ++key) {
    if (const int32_t group = group_of_key[sources[key]]; group >= 0) mapped[group].push_back(key);
  }
  std::erase(mapped, std::vector<int32_t>());
  return mapped;
}

}  // namespace

absl::Status CompileStage(const Select& select, CompileContext& context) {
  SelectStep step{.keys = Keys(select.keys)};
  SP_ASSIGN_OR_RETURN(step.sources, ResolveSources(select, context));
  const Keys source_names(GatherItems(context.keys(), step.sources));
  if (step.keys == context.keys() && step.keys == source_names) return absl::OkStatus();

  std::vector<bool> used(context.keys().size());
  context.aligned_groups = MapGroups(context.aligned_groups, step.sources, used.size());
  SP_ASSIGN_OR_RETURN(context.key_index, KeyIndex::Create(step.keys));
  step.request_keys = context.request_keys = Keys(GatherItems(context.request_keys, step.sources));
  std::vector<KeyPlan>& plans = context.compiled.output_plan.keys =
      GatherItems(context.compiled.output_plan.keys, step.sources);
  for (size_t key = 0; key < plans.size(); ++key) {
    if (used[step.sources[key]]) step.duplicates.push_back(key);
    used[step.sources[key]] = true;
    // A renamed key has another table, so later stages may have to check its ids again, and the
    // output plan checks ids only before it hashes them.
    if (!plans[key].IdsAreInTable() ||
        plans[key].max_id < context.FindTableRowCount(key).value_or(0)) {
      continue;
    }
    if (!plans[key].hashes.empty()) {
      step.keys_to_rewrite.push_back(key);
      step.pending_hashes.resize(plans.size());
      step.pending_hashes[key] = plans[key];
    }
    plans[key] = {};
  }
  context.compiled.row_steps.push_back(
      {Phase::kSelect,
       [step = std::move(step)](RowMap& map, const ExecutionContext& execution_context) {
         return ApplySelect(step, map, execution_context);
       }});
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Select& select) {
  StageFootprint footprint{.key_count = std::ssize(select.sources)};
  for (const std::string& name : select.keys) footprint.option_bytes += name.size();
  return footprint;
}

}  // namespace sparseprep
