#include "core/cpu/rewrite.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "core/base/status.h"
#include "core/cpu/partitioner.h"
#include "core/rows/id_errors.h"
#include "core/rows/output_size.h"
#include "core/simd/rows.h"

namespace sparseprep {
namespace {

struct RewrittenRows {
  Result result;
  Source source;
};

bool NeedsJoinedIndices(std::span<const RowChunk> chunks) {
  return chunks.size() > 1 && !std::ranges::all_of(chunks, &RowChunk::has_row_per_sample);
}

}  // namespace

int64_t GetJoinedIndicesBytes(std::span<const RowChunk> chunks, const RowMap& map) {
  return NeedsJoinedIndices(chunks) ? map.sample_count * 4 : 0;
}

RowChunk JoinChunks(std::span<const RowChunk> old_chunks, const Source& source,
                    const int32_t* lengths, int32_t first_id, RowMap& map, Allocator& allocator) {
  const auto row_count = static_cast<int32_t>(ComputePhysicalExtent(old_chunks).row_count);
  const LengthSummary summary = SummarizeLengths(lengths, row_count);
  RowChunk chunk{.source = &source,
                 .lengths = lengths,
                 .inverse = old_chunks.front().inverse,
                 .logical_id_count = summary.sum,
                 .physical_id_count = static_cast<int32_t>(summary.sum),
                 .first_id = first_id,
                 .physical_row_count = row_count,
                 .sample_count = static_cast<int32_t>(map.sample_count),
                 .uniform_length = summary.GetUniformLength(),
                 .packed = true};
  if (NeedsJoinedIndices(old_chunks)) {
    int32_t* inverse = map.AllocateOwned<int32_t>(allocator, map.sample_count).data();
    JoinInverseIndices(old_chunks, inverse);
    chunk.inverse = inverse;
  }
  if (!map.is_variable_batch) ExpandChunk(chunk);
  return chunk;
}

absl::Status RewriteKeys(RowMap& map, std::span<const size_t> keys, std::span<const KeyPlan> plans,
                         const ExecutionContext& context) {
  if (keys.empty()) return absl::OkStatus();
  std::vector<KeyOutput> key_outputs;
  int64_t row_count = 0;
  int64_t id_count = 0;
  int64_t index_bytes = 0;
  for (const size_t key : keys) {
    index_bytes += GetJoinedIndicesBytes(map.rows[key].chunks, map);
    key_outputs.push_back(MakeKeyOutput(map, key, plans[key], kOnlyShard));
    const Extent physical = ComputePhysicalExtent(map.rows[key].chunks);
    SP_RETURN_IF_ERROR(CheckElementCount(row_count += physical.row_count, "lengths"));
    SP_RETURN_IF_ERROR(CheckElementCount(id_count += physical.id_count, "ids"));
  }
  SP_RETURN_IF_ERROR(CheckOutputBytes(id_count * GetBytesPerId(map) + row_count * 4, context));
  SP_RETURN_IF_ERROR(CheckIntermediateBytes(index_bytes, context));

  const auto copy = std::make_shared<RewrittenRows>();
  const PartitionOptions options{
      .shard_count = 1, .id_type = map.id_type, .wide_input = map.wide, .weighted = map.weighted};
  if (const KeyOutput* rejected =
          PartitionPhysicalIds(key_outputs, options, context, copy->result)) {
    return MakeIdsChangedError(map, rejected->key);
  }
  copy->source = MakeSource(copy->result.batch, 0);
  copy->source.indexed =
      map.rows[keys.front()].chunks.front().source->indexed || map.has_inverse_indices;
  const int64_t words_per_id = (copy->source.ids.wide() ? 2 : 1) + (map.weighted ? 1 : 0);
  map.RetainMemory(copy, (id_count * words_per_id + row_count) * 4);
  map.wide |= copy->source.ids.wide();
  map.unmodified_input = nullptr;

  RowChunk* chunk = map.AllocateOwned<RowChunk>(context.allocator, keys.size()).data();
  const int32_t* lengths = copy->result.batch.lengths.data();
  int32_t first_id = 0;
  for (const size_t key : keys) {
    *chunk =
        JoinChunks(map.rows[key].chunks, copy->source, lengths, first_id, map, context.allocator);
    lengths += chunk->physical_row_count;
    first_id += chunk->physical_id_count;
    map.rows[key].chunks = {chunk++, 1};
    map.rows[key].is_unsigned &= plans[key].hashes.empty();
  }
  ComputeExpandedRowOffsets(map, context.allocator);
  return absl::OkStatus();
}

}  // namespace sparseprep
