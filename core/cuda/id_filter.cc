// A MaskJob marks the positions that each group keeps. A PartitionJob then compresses the keys of
// the groups that drop one.
#include "core/cuda/id_filter.h"

#include <memory>
#include <ranges>

#include "core/cpu/partitioner.h"
#include "core/cuda/partitioner.h"
#include "core/cuda/session.h"
#include "core/cuda/upload_rows.h"
#include "core/simd/rows.h"

namespace sparseprep::cuda {
namespace {

// Returns each group's mask on the device, or null if it drops no position.
std::vector<const uint8_t*> ComputeMasks(const RowMap& map, std::span<const RemovalGroup> groups,
                                         const IdFilter& filter, Session& session) {
  RowUploader uploader(session, /*with_weights=*/false);
  std::vector<MaskedKey> keys;
  // No more than the uploader's id count, which it checks.
  std::vector<int64_t> mask_starts = {0};
  for (const auto& [group_index, group] : std::views::enumerate(groups)) {
    for (const int32_t key : group.filtered_keys) {
      const BoundsRule* bounds = filter.FindBounds(key);
      keys.push_back(
          {.bounds = bounds != nullptr ? session.Stage(bounds) : nullptr,
           .group = static_cast<int32_t>(group_index),
           .mask_offset = static_cast<int32_t>(mask_starts.back() - uploader.id_count())});
      for (const RowChunk& chunk : CopyUnexpandedChunks(map.rows[key].chunks)) {
        uploader.AddHostChunk(chunk, static_cast<int32_t>(keys.size() - 1));
      }
    }
    mask_starts.push_back(mask_starts.back() +
                          ComputePhysicalExtent(map.rows[group.keys.front()].chunks).id_count);
  }
  std::vector<int32_t> drops_ids(groups.size());
  const MaskJob job{.rows = uploader.Finish(),
                    .keys = session.Stage(keys),
                    .dropped_ids = session.Stage(filter.dropped_ids),
                    .dropped_id_count = static_cast<int32_t>(filter.dropped_ids.size()),
                    .masks = session.Allocate<uint8_t>(mask_starts.back()),
                    .mask_size = static_cast<int32_t>(mask_starts.back()),
                    .drops_ids = session.Stage(drops_ids)};
  session.Download(job.drops_ids, std::ssize(drops_ids), drops_ids.data());
  session.Launch(job);
  session.Finish();

  std::vector<const uint8_t*> masks(groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    if (drops_ids[i] != 0) masks[i] = job.masks + mask_starts[i];
  }
  return masks;
}

// Splits the concatenated keys of `result`, whose copy on the device is `device_copy`, into groups.
std::vector<FilteredGroup> SplitIntoGroups(const RowMap& map, std::span<const RemovalGroup> groups,
                                           std::span<const uint8_t* const> masks, Result result,
                                           const Outputs& device_copy, Session& session) {
  const auto batch = std::make_shared<const Batch>(std::move(result.batch));
  const Source all_keys = MakeSource(*batch, 0);
  std::vector<FilteredGroup> filtered_groups(groups.size());
  Extent offset;
  for (const auto& [group, mask, filtered] : std::views::zip(groups, masks, filtered_groups)) {
    if (mask == nullptr) continue;
    const int64_t row_count = ComputePhysicalExtent(map.rows[group.keys.front()].chunks).row_count;
    filtered.lengths = batch->lengths.Slice(offset.row_count, row_count);
    filtered.memory = {batch};
    const LengthSummary summary = SummarizeLengths(filtered.lengths.data(), row_count);
    for (size_t member = 0; member < group.keys.size(); ++member) {
      CheckDeviceOutput(summary.min >= 0 && offset.id_count + summary.sum <= all_keys.id_count);
      Source source{.ids = all_keys.ids + offset.id_count, .id_count = summary.sum};
      session.RecordDeviceCopy(source.ids, summary.sum, device_copy.values + offset.id_count);
      if (map.weighted) {
        source.weights = all_keys.weights + offset.id_count;
        session.RecordDeviceCopy(source.weights, summary.sum,
                                 device_copy.weights + offset.id_count);
      }
      filtered.sources.push_back(source);
      offset.row_count += row_count;
      offset.id_count += summary.sum;
    }
  }
  return filtered_groups;
}

}  // namespace

std::vector<FilteredGroup> FilterGroups(const RowMap& map, std::span<const RemovalGroup> groups,
                                        const IdFilter& filter, Session& session) {
  static const KeyPlan copy_plan;
  const std::vector<const uint8_t*> group_masks = ComputeMasks(map, groups, filter, session);
  std::vector<std::vector<RowChunk>> chunks;
  std::vector<KeyOutput> key_outputs;
  std::vector<const uint8_t*> key_masks;
  for (const auto& [group, mask] : std::views::zip(groups, group_masks)) {
    if (mask == nullptr) continue;
    for (const int32_t key : group.keys) {
      chunks.push_back(CopyUnexpandedChunks(map.rows[key].chunks));
      key_outputs.push_back({.key = static_cast<size_t>(key),
                             .chunks = chunks.back(),
                             .extent = ComputeLogicalExtent(chunks.back()),
                             .plan = &copy_plan,
                             .shards = kOnlyShard});
      key_masks.push_back(mask);
    }
  }
  if (key_outputs.empty()) return std::vector<FilteredGroup>(groups.size());
  Result result;
  const Outputs device_copy = CompressIds(key_outputs, key_masks, map.weighted, session, result);
  return SplitIntoGroups(map, groups, group_masks, std::move(result), device_copy, session);
}

}  // namespace sparseprep::cuda
