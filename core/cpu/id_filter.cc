#include "core/cpu/id_filter.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/base/thread_pool.h"
#include "core/simd/copy.h"
#include "core/simd/mask.h"
#include "core/simd/tile.h"

namespace sparseprep {
namespace {

// Calls `visit(offset, values, count)` for each tile of the ids or weights of a key's physical
// rows.
template <class Visit>
void ForEachPhysicalTile(const RowMap& map, int32_t key, Column Source::* column, Visit visit) {
  const std::vector<RowChunk> chunks = CopyUnexpandedChunks(map.rows[key].chunks);
  const int64_t id_count = ComputePhysicalExtent(chunks).id_count;
  RowReader reader(RowCursor::MakeAtStart(chunks), column);
  alignas(64) int64_t buffer[kTileSize];
  for (int64_t offset = 0; offset < id_count; offset += kTileSize) {
    const int64_t count = std::min(kTileSize, id_count - offset);
    visit(offset, reader.ReadNext(count, {buffer, map.wide && column == &Source::ids}), count);
  }
}

// Clears `mask[i]` for each of `ids` that `key` must not keep.
void ApplyFilter(const IdFilter& filter, int32_t key, Column ids, int64_t count, uint8_t* mask) {
  // With more ids than this, a hash lookup is faster than a vector comparison with each.
  constexpr size_t kMaxComparedIds = 8;
  if (const BoundsRule* bounds = filter.FindBounds(key)) {
    ClearOutOfBoundsIds(ids, count, *bounds, mask);
  }
  if (filter.dropped_ids.size() <= kMaxComparedIds) {
    for (const int64_t id : filter.dropped_ids) ClearEqualIds(ids, count, id, mask);
    return;
  }
  for (int64_t i = 0; i < count; ++i) mask[i] &= !filter.dropped_id_set.contains(ids[i]);
}

FilteredGroup FilterGroup(const RowMap& map, const RemovalGroup& group, const IdFilter& filter,
                          Allocator& allocator) {
  const std::span<const RowChunk> chunks = map.rows[group.keys.front()].chunks;
  const Extent extent = ComputePhysicalExtent(chunks);
  const Buffer<uint8_t> mask(allocator, extent.id_count);
  std::ranges::fill(mask.span(), 1);
  for (const int32_t key : group.filtered_keys) {
    ForEachPhysicalTile(map, key, &Source::ids, [&](int64_t offset, Column ids, int64_t count) {
      ApplyFilter(filter, key, ids, count, mask.data() + offset);
    });
  }
  const int64_t kept_count = CountMask(mask.data(), extent.id_count);
  if (kept_count == extent.id_count) return {};

  Buffer<int32_t> kept_lengths(allocator, extent.row_count);
  const uint8_t* chunk_mask = mask.data();
  int32_t* lengths = kept_lengths.data();
  for (const RowChunk& chunk : chunks) {
    CountMaskByRow(chunk_mask, chunk.lengths, chunk.physical_row_count, lengths);
    chunk_mask += chunk.physical_id_count;
    lengths += chunk.physical_row_count;
  }
  FilteredGroup filtered{.lengths = std::move(kept_lengths).Finish()};
  const auto compress = [&](int32_t key, Column Source::* column, bool wide) {
    const std::shared_ptr<void> memory =
        allocator.Allocate((kept_count + kCompressPadding) * (wide ? 8 : 4));
    filtered.memory.push_back(memory);
    const MutableColumn out(memory.get(), wide);
    MutableColumn next = out;
    ForEachPhysicalTile(map, key, column, [&](int64_t offset, Column values, int64_t count) {
      next += CompressByMask(values, mask.data() + offset, count, next);
    });
    return Column(out);
  };
  for (const int32_t key : group.keys) {
    const bool wide = std::ranges::any_of(
        map.rows[key].chunks, [](const RowChunk& chunk) { return chunk.source->ids.wide(); });
    filtered.sources.push_back(
        {.ids = compress(key, &Source::ids, wide),
         .weights = map.weighted ? compress(key, &Source::weights, false) : Column(),
         .id_count = kept_count});
  }
  return filtered;
}

}  // namespace

std::vector<FilteredGroup> FilterGroups(const RowMap& map, std::span<const RemovalGroup> groups,
                                        const IdFilter& filter, const ExecutionContext& context) {
  int64_t element_count = 0;
  for (const RemovalGroup& group : groups) {
    const Extent extent = ComputePhysicalExtent(map.rows[group.keys.front()].chunks);
    element_count += extent.row_count + extent.id_count * std::ssize(group.keys);
  }
  std::vector<FilteredGroup> results(groups.size());
  context.threads.Run(element_count, groups.size(), [&](size_t i) {
    context.ThrowIfCancelled();
    results[i] = FilterGroup(map, groups[i], filter, context.allocator);
  });
  return results;
}

}  // namespace sparseprep
