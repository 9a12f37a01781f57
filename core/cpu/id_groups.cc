#include "core/cpu/id_groups.h"

#include "core/base/status.h"
#include "core/base/thread_pool.h"
#include "core/cpu/partitioner.h"
#include "core/rows/id_errors.h"
#include "core/rows/output_size.h"

namespace sparseprep {
namespace {

// Returns whether the ids of `keys` are stored consecutively, and need no hash.
bool CanReadInPlace(std::span<const KeyOutput> keys) {
  const RowChunk* previous = nullptr;
  for (const KeyOutput& key : keys) {
    if (key.chunks.size() != 1 || !key.plan->hashes.empty()) return false;
    const RowChunk& chunk = key.chunks.front();
    if (!chunk.is_contiguous()) return false;
    if (previous != nullptr &&
        (chunk.source != previous->source ||
         chunk.first_id != previous->first_id + previous->physical_id_count)) {
      return false;
    }
    previous = &chunk;
  }
  return true;
}

// Sets each group's ids and weights. One parallel pass copies and hashes the groups that need it.
absl::Status ConcatenateIds(const RowMap& map, const ExecutionContext& context, IdGroups& input) {
  std::vector<KeyOutput> copied_keys;
  for (const IdGroup& group : input.groups) {
    if (!CanReadInPlace(group.keys)) copied_keys.append_range(group.keys);
  }
  if (!copied_keys.empty()) {
    const PartitionOptions options{
        .shard_count = 1, .id_type = map.id_type, .wide_input = map.wide, .weighted = map.weighted};
    const OutputFormat format{
        .allocator = context.allocator,
        .wide = map.id_type == IdType::kInt64 && !IdsFitInt32(copied_keys, map.wide),
        .weighted = map.weighted};
    const KeyOutput* rejected = PartitionIds(copied_keys, options, format, context, input.copy);
    if (rejected != nullptr) return MakeIdsChangedError(map, rejected->key);
  }
  const Source copy = MakeSource(input.copy.batch, 0);
  int32_t copied_id_count = 0;
  for (IdGroup& group : input.groups) {
    const bool in_place = CanReadInPlace(group.keys);
    const Source& source = in_place ? *group.keys.front().chunks.front().source : copy;
    const int32_t offset = in_place ? group.keys.front().chunks.front().first_id : copied_id_count;
    group.ids = source.ids + offset;
    if (map.weighted) group.weights = source.weights + offset;
    if (!in_place) copied_id_count += group.id_count;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<IdGroups> ReadIdGroups(const RowMap& map,
                                      std::span<const std::vector<int32_t>> key_groups,
                                      std::span<const KeyPlan> plans,
                                      const ExecutionContext& context) {
  IdGroups input;
  Extent& total = input.extent;
  // The groups point into `input.keys`, so it must not be reallocated.
  input.keys.reserve(map.keys.size());
  input.groups.reserve(key_groups.size());
  for (const std::vector<int32_t>& keys : key_groups) {
    const int64_t first_id = total.id_count;
    for (const int32_t key : keys) {
      input.keys.push_back(MakeKeyOutput(map, key, plans[key], kOnlyShard));
      const Extent extent = input.keys.back().extent;
      SP_RETURN_IF_ERROR(CheckElementCount(total.row_count += extent.row_count, "lengths"));
      SP_RETURN_IF_ERROR(CheckElementCount(total.id_count += extent.id_count, "reverse indices"));
    }
    input.groups.push_back({.keys = std::span(input.keys).last(keys.size()),
                            .id_count = static_cast<int32_t>(total.id_count - first_id)});
  }
  // The result has a reverse index for each id, and at least two lengths for each row.
  const int64_t bytes_per_index = map.id_type == IdType::kInt64 ? 8 : 4;
  SP_RETURN_IF_ERROR(
      CheckOutputBytes(total.id_count * bytes_per_index + total.row_count * 8, context));
  SP_RETURN_IF_ERROR(ConcatenateIds(map, context, input));
  return input;
}

EncodedIdGroups EncodeIdGroups(const IdGroups& input, const ExecutionContext& context) {
  const int64_t id_count = input.extent.id_count;
  EncodedIdGroups encoded{.groups = std::vector<GroupEncoding>(input.groups.size()),
                          .codes = Buffer<int32_t>(context.allocator, id_count),
                          .first_indices = Buffer<int32_t>(context.allocator, id_count)};
  std::vector<int64_t> offsets = {0};
  for (const IdGroup& group : input.groups) offsets.push_back(offsets.back() + group.id_count);
  context.threads.Run(id_count, input.groups.size(), [&](size_t i) {
    int32_t* codes = encoded.codes.data() + offsets[i];
    int32_t* first_indices = encoded.first_indices.data() + offsets[i];
    GroupEncoding& group = encoded.groups[i];
    group.codes = codes;
    group.ranges =
        EncodeIds(input.groups[i].ids, input.groups[i].id_count, codes, first_indices, context);
    group.first_indices = {first_indices, static_cast<size_t>(group.ranges.distinct_count)};
  });
  return encoded;
}

}  // namespace sparseprep
