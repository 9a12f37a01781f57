#include "core/cpu/passes.h"

#include <algorithm>
#include <numeric>

#include "core/cpu/id_reader.h"
#include "core/simd/count.h"
#include "core/simd/rows.h"
#include "core/simd/scatter.h"

namespace sparseprep {
namespace {

Buffer<int32_t> CopyJobLengths(const PassJob& job, Allocator& allocator) {
  Buffer<int32_t> lengths(allocator, job.row_count);
  CopyLengths(job.start, job.row_count, lengths.data());
  return lengths;
}

// Returns the lengths of a job's rows, without a copy if they are contiguous in the request.
Array<int32_t> GetJobLengths(const PassJob& job, Allocator& allocator) {
  if (job.plan().DropsIds()) return job.lengths;
  const RowChunk& chunk = *job.start.chunk;
  if (!chunk.expanded && job.start.row + job.row_count <= chunk.physical_row_count) {
    return {{chunk.lengths + job.start.row, static_cast<size_t>(job.row_count)}, nullptr};
  }
  return CopyJobLengths(job, allocator).Finish();
}

// Calls `write` on each tile. The ids may be in memory that the client can still change, so this
// also checks that their number equals the count pass's.
template <class Write>
bool WriteTiles(PassJob& job, const PartitionOptions& options, const Write& write) {
  IdReader reader(job, options.wide_input, job.hashed_ids);
  while (reader.Advance()) {
    if (reader.offset() + reader.count() > job.kept_id_count || !write(reader)) return false;
  }
  job.out_of_bounds_count = reader.out_of_bounds_count();
  return !reader.rejected() && reader.offset() == job.kept_id_count;
}

// Configures `tile` so that ScatterToShards renumbers the ids, if it can. Otherwise renumbers them
// into `buffer`.
void ChooseRenumbering(const PassJob& job, IdType id_type, bool wide_output, int64_t* buffer,
                       ScatterTile& tile) {
  const KeyPlan& plan = job.plan();
  const ShardRule& rule = *plan.shard_rule;
  const ShardIndexStatus status = job.shard_index_status;
  if (!plan.keep_ids && status == ShardIndexStatus::kAccepted && rule.ReadsIdsAsUnsigned()) {
    RenumberIds(rule, id_type, tile.ids, tile.count, buffer);
    tile.ids = buffer;
  } else if (!plan.keep_ids) {
    tile.renumbering = Renumbering::FromRule(rule);
  }
  // A modulo rule at least halves a narrow id.
  const bool small_ids = status == ShardIndexStatus::kNarrow &&
                         (rule.narrow_limit <= uint64_t{1} << 31 ||
                          (!plan.keep_ids && std::holds_alternative<ModuloRule>(rule.kind)));
  tile.fits_int32 = !wide_output || !tile.ids.wide() || plan.FitsInt32() || small_ids;
}

static_assert(kPerIdOutputCount == 2, "write the new output in WriteToShards and WriteToOneShard");

bool WriteToShards(PassJob& job, const PartitionOptions& options, const Outputs& out,
                   Allocator& allocator) {
  alignas(64) int64_t renumbered[kTileSize];
  alignas(64) int32_t output_indices[kTileSize];
  alignas(64) int32_t positions[kTileSize + PositionReader::kPadding];
  const Array<int32_t> lengths = out.positions ? GetJobLengths(job, allocator) : Array<int32_t>();
  PositionReader position_reader(lengths.data());

  return WriteTiles(job, options, [&](IdReader& tile) {
    const int64_t count = tile.count();
    ScatterTile scatter_tile{
        .ids = tile.ids(), .shards = job.shards + tile.offset(), .count = count};
    ChooseRenumbering(job, options.id_type, out.values.wide(), renumbered, scatter_tile);
    if (out.weights) {
      scatter_tile.weights = static_cast<const int32_t*>(tile.ReadWeights().address());
      scatter_tile.output_weights = static_cast<int32_t*>(out.weights.address());
    }
    const bool needs_indices = out.positions || out.permutation;
    ScatterToShards(scatter_tile, job.cursors, needs_indices ? output_indices : nullptr,
                    out.values);
    if (out.positions) {
      position_reader.ReadNext(count, positions);
      Scatter(positions, output_indices, count, out.positions);
    }
    if (out.permutation) {
      Convert(output_indices, count, out.permutation + (job.kept_id_offset + tile.offset()));
    }
    return true;
  });
}

bool CopyIds(PassJob& job, const PartitionOptions& options, const Outputs& out) {
  const KeyPlan& plan = job.plan();
  const int64_t output_offset = job.cursors[0];
  if (out.weights && !plan.DropsIds()) {
    RowReader(job.start, &Source::weights)
        .CopyNext(job.id_count, out.weights + output_offset, out.stores);
  }
  if (!plan.bounds && plan.hashes.empty() && !plan.reject_outside) {
    if (out.values) {
      RowReader(job.start, &Source::ids)
          .CopyNext(job.id_count, out.values + output_offset, out.stores);
    }
    return true;
  }
  return WriteTiles(job, options, [&](IdReader& tile) {
    const int64_t tile_offset = output_offset + tile.offset();
    if (out.values) Convert(tile.ids(), tile.count(), out.values + tile_offset);
    if (out.weights && plan.DropsIds()) {
      Convert(tile.ReadWeights(), tile.count(), out.weights + tile_offset);
    }
    return !plan.reject_outside || AreAllBelow(tile.ids(), tile.count(), *plan.reject_outside);
  });
}

void WritePositions(const PassJob& job, MutableColumn to, Allocator& allocator) {
  alignas(64) int32_t positions[kTileSize + PositionReader::kPadding];
  const Array<int32_t> lengths = GetJobLengths(job, allocator);
  PositionReader reader(lengths.data());
  for (int64_t first = 0; first < job.kept_id_count; first += kTileSize) {
    const int64_t count = std::min(kTileSize, job.kept_id_count - first);
    reader.ReadNext(count, positions);
    Convert(positions, count, to + first);
  }
}

// The fast path for a key that has one shard: it computes no shard indices.
bool WriteToOneShard(PassJob& job, const PartitionOptions& options, MutableLengthColumn lengths,
                     const Outputs& out, Allocator& allocator) {
  if (!CopyIds(job, options, out)) return false;
  if (job.plan().DropsIds()) {
    (lengths + job.first_rows[0]).Visit([&](auto* to) { std::ranges::copy(job.lengths, to); });
  } else if (lengths) {
    CopyLengths(job.start, job.row_count, lengths + job.first_rows[0]);
  }
  const int64_t output_offset = job.cursors[0];
  if (out.positions) WritePositions(job, out.positions + output_offset, allocator);
  if (out.permutation) {
    (out.permutation + job.kept_id_offset).Visit([&](auto* to) {
      std::iota(to, to + job.kept_id_count, output_offset);
    });
  }
  return true;
}

// Applies the id rules, and stores the shard indices and the lengths after dropping ids.
bool AssignIdsToShards(PassJob& job, const PartitionOptions& options, Allocator& allocator) {
  const KeyPlan& plan = job.plan();
  Buffer<int32_t> remaining_lengths =
      plan.DropsIds() ? CopyJobLengths(job, allocator) : Buffer<int32_t>();
  job.shard_index_status = ShardIndexStatus::kNarrow;
  IdReader reader(job, options.wide_input);
  while (reader.Advance()) {
    if (plan.DropsIds()) reader.SubtractDroppedIds(remaining_lengths.data());
    if (!plan.shard_rule) continue;
    if (job.hashed_ids) Convert(reader.ids(), reader.count(), job.hashed_ids + reader.offset());
    job.shard_index_status =
        ComputeShardIndices(plan, options.id_type, job.shard_index_status, reader.ids(),
                            reader.count(), job.shards + reader.offset());
    if (job.shard_index_status == ShardIndexStatus::kRejected) return false;
  }
  if (reader.rejected()) return false;
  job.kept_id_count = reader.offset();
  job.lengths = std::move(remaining_lengths).Finish();
  job.has_read_ids = true;
  return true;
}

// Returns false only if no input row of `task` is longer than kMaxNarrowLength.
bool MayHaveLongRow(const Task& task) {
  if (task.id_count <= kMaxNarrowLength) return false;
  RowCursor cursor = task.start;
  for (int64_t remaining = task.row_count; remaining > 0; cursor.AdvanceToNextChunk()) {
    const RowChunk& chunk = *cursor.chunk;
    const int64_t row_count = std::min<int64_t>(remaining, chunk.logical_row_count() - cursor.row);
    remaining -= row_count;
    int32_t max_length = chunk.uniform_length;
    if (max_length == RowChunk::kRagged) {
      // Every task of an expanded chunk would scan all of its physical rows.
      if (chunk.expanded && chunk.physical_row_count > row_count) return true;
      max_length = chunk.expanded ? SummarizeLengths(chunk.lengths, chunk.physical_row_count).max
                                  : SummarizeLengths(chunk.lengths + cursor.row, row_count).max;
    }
    if (max_length > kMaxNarrowLength) return true;
  }
  return false;
}

}  // namespace

bool HasNarrowLengths(PassJob& job, const PartitionOptions& options, Allocator& allocator) {
  if (!MayHaveLongRow(job)) return true;
  // The count pass reads the ids again, and reports a rejected one.
  if (job.NeedsCountPass() && !AssignIdsToShards(job, options, allocator)) return false;
  const Array<int32_t> lengths = GetJobLengths(job, allocator);
  return job.plan().shard_rule
             ? AreCountsNarrow(lengths.span(), job.shards, std::ssize(job.cursors))
             : SummarizeLengths(lengths.data(), job.row_count).max <= kMaxNarrowLength;
}

bool RunCountPass(PassJob& job, const PartitionOptions& options, MutableLengthColumn lengths,
                  Allocator& allocator) {
  if (!job.has_read_ids && !AssignIdsToShards(job, options, allocator)) return false;
  if (!job.plan().shard_rule) {
    job.cursors[0] = static_cast<int32_t>(job.kept_id_count);
    return true;
  }
  CountByShard(GetJobLengths(job, allocator).span(), job.shards,
               {.lengths = lengths, .first_rows = job.first_rows, .totals = job.cursors.data()},
               allocator);
  return true;
}

bool RunWritePass(PassJob& job, const PartitionOptions& options, MutableLengthColumn lengths,
                  const Outputs& out, Allocator& allocator) {
  return job.plan().shard_rule ? WriteToShards(job, options, out, allocator)
                               : WriteToOneShard(job, options, lengths, out, allocator);
}

}  // namespace sparseprep
