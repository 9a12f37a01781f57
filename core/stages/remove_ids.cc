#include "core/stages/remove_ids.h"

#include <memory>
#include <vector>

#include "core/base/status.h"
#include "core/cpu/rewrite.h"
#include "core/cuda/id_filter.h"
#include "core/rows/output_size.h"

namespace sparseprep {

absl::Status RemoveIds(RowMap& map, std::span<const RemovalGroup> groups, const IdFilter& filter,
                       const ExecutionContext& context) {
  if (groups.empty()) return absl::OkStatus();
  Extent total;
  int64_t index_bytes = 0;
  for (const RemovalGroup& group : groups) {
    const Extent physical = ComputePhysicalExtent(map.rows[group.keys.front()].chunks);
    SP_RETURN_IF_ERROR(CheckElementCount(physical.row_count, "lengths"));
    SP_RETURN_IF_ERROR(CheckElementCount(physical.id_count, "ids"));
    total.row_count += physical.row_count;
    total.id_count += physical.id_count * std::ssize(group.keys);
    for (const int32_t key : group.keys)
      index_bytes += GetJoinedIndicesBytes(map.rows[key].chunks, map);
  }
  SP_RETURN_IF_ERROR(CheckIntermediateBytes(
      total.id_count * GetBytesPerId(map) + total.row_count * 4 + index_bytes, context));

  const auto results = std::make_shared<std::vector<FilteredGroup>>(
      context.device != nullptr ? cuda::FilterGroups(map, groups, filter, *context.device)
                                : FilterGroups(map, groups, filter, context));

  RowChunk* chunk = nullptr;
  int64_t word_count = 0;
  for (size_t i = 0; i < groups.size(); ++i) {
    FilteredGroup& filtered = (*results)[i];
    word_count += std::ssize(filtered.lengths);
    for (size_t member = 0; member < filtered.sources.size(); ++member) {
      if (chunk == nullptr)
        chunk = map.AllocateOwned<RowChunk>(context.allocator, map.keys.size()).data();
      const int32_t key = groups[i].keys[member];
      Source& source = filtered.sources[member];
      source.indexed = map.rows[key].chunks.front().source->indexed || map.has_inverse_indices;
      word_count += source.id_count * ((source.ids.wide() ? 2 : 1) + (map.weighted ? 1 : 0));
      int64_t id_count = 0;
      for (const RowChunk& old_chunk : map.rows[key].chunks) {
        id_count += old_chunk.logical_id_count;
      }
      *chunk = JoinChunks(map.rows[key].chunks, source, filtered.lengths.data(),
                          /*first_id=*/0, map, context.allocator);
      map.CountDroppedIds(key, id_count - chunk->logical_id_count);
      map.rows[key].chunks = {chunk++, 1};
      map.unmodified_input = nullptr;
    }
  }
  map.RetainMemory(results, word_count * 4);
  ComputeExpandedRowOffsets(map, context.allocator);
  return absl::OkStatus();
}

}  // namespace sparseprep
