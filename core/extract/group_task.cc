#include "core/extract/group_task.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/columns/scratch.h"
#include "core/simd/copy.h"
#include "core/simd/hash.h"
#include "core/simd/mask.h"
#include "core/simd/rows.h"
#include "core/simd/tile.h"

namespace sparseprep {
namespace {

// Selects the positions that `mask` marks, or all if it is null, up to `limit` in each row. Writes
// each row's count to `kept_lengths`. `offsets` must have capacity for every position.
Selection SelectKeptPositions(const FeatureCursor& cursor, const uint8_t* mask, RowLimit limit,
                              int32_t* kept_lengths, int64_t* offsets) {
  const std::span<const int32_t> lengths = cursor.lengths();
  const LengthSummary& summary = cursor.length_summary();
  if (summary.max <= limit.max_length && (mask == nullptr || summary.GetUniformLength() == 1)) {
    if (mask == nullptr) {
      std::ranges::copy(lengths, kept_lengths);
    } else {
      std::copy_n(mask, lengths.size(), kept_lengths);
    }
    return SelectByMask(mask, summary.sum, offsets);
  }
  const bool keeps_last = limit.keep == Truncate::Keep::kLast;
  int64_t* next = offsets;
  int64_t row_start = 0;
  for (const int32_t length : lengths) {
    int32_t count = 0;
    if (mask == nullptr) {
      count = std::min(length, limit.max_length);
      std::iota(next, next + count, row_start + (keeps_last ? length - count : 0));
    } else {
      for (int64_t position = row_start; position < row_start + length; ++position) {
        next[count] = position;
        count += mask[position];
      }
      if (count > limit.max_length) {
        if (keeps_last) std::copy(next + count - limit.max_length, next + count, next);
        count = limit.max_length;
      }
    }
    *kept_lengths++ = count;
    next += count;
    row_start += length;
  }
  return {.count = next - offsets, .offsets = offsets};
}

// Writes the blocks of one key.
class SliceWriter {
 public:
  SliceWriter(KeySlice& slice, const GroupTask& task)
      : slice_(slice),
        key_(*slice.key),
        table_index_(task.context->index),
        traits_(key_.values->traits()),
        values_(key_.values->OpenCursor(task.first_row)),
        weights_(key_.weights ? key_.weights->OpenCursor(task.first_row) : nullptr) {}

  const FeatureCursor& values() const { return *values_; }

  absl::Status Advance(int64_t row_count) {
    SP_RETURN_IF_ERROR(values_->Advance(row_count));
    slice_.health.nulls += values_->position_count() - values_->present_count();
    slice_.has_present_value |= values_->present_count() > 0;
    if (!weights_) return absl::OkStatus();
    SP_RETURN_IF_ERROR(weights_->Advance(row_count));
    return CheckWeightsArePresent();
  }

  // Returns whether converting a removed value could change an error or a requested statistic.
  bool NeedsRemovedValues() const { return InspectsEveryId() || HasFallibleWeights(); }

  absl::Status InspectRemoved(Selection positions) {
    int64_t words[kTileSize];
    if (InspectsEveryId()) SP_RETURN_IF_ERROR(ConvertIds(positions, words));
    return HasFallibleWeights() ? weights_->Convert(positions, words) : absl::OkStatus();
  }

  absl::Status Write(Selection positions) {
    alignas(64) int64_t buffers[2][kTileSize];
    SP_RETURN_IF_ERROR(ConvertIds(positions, buffers[0]));
    Column ids = buffers[0];
    const ExtractedKeyPlan& plan = *key_.plan;
    const std::vector<HashRule>& hashes = traits_.is_unsigned ? plan.unsigned_hashes : plan.hashes;
    const MutableColumn output = slice_.ids + id_count_;
    for (const HashRule& hash : hashes) {
      // The output has the width of the last hash's results.
      void* results =
          &hash == &hashes.back() ? output.address() : buffers[ids.address() == buffers[0] ? 1 : 0];
      ids = HashIds(hash, ids, positions.count, static_cast<int64_t*>(results));
    }
    if (hashes.empty()) Convert(ids, positions.count, output);
    if (weights_) {
      SP_RETURN_IF_ERROR(weights_->Convert(positions, buffers[0]));
    } else if (slice_.weights) {
      std::fill_n(buffers[0], positions.count, std::bit_cast<int32_t>(1.0F));
    }
    if (slice_.weights) Convert(buffers[0], positions.count, slice_.weights + id_count_);
    id_count_ += positions.count;
    return absl::OkStatus();
  }

 private:
  bool InspectsEveryId() const {
    return traits_.can_fail || slice_.counts_unknown_tokens || slice_.finds_top_bit;
  }
  bool HasFallibleWeights() const { return weights_ && key_.weights->traits().can_fail; }

  absl::Status ConvertIds(Selection positions, int64_t* ids) {
    SP_RETURN_IF_ERROR(values_->Convert(positions, ids));
    int64_t* end = ids + positions.count;
    if (slice_.counts_unknown_tokens) {
      slice_.health.unknown_tokens +=
          std::count(ids, end, *key_.plan->feature->converter->GetUnknownId());
    }
    if (slice_.finds_top_bit && !slice_.top_bit_id) {
      const int64_t* id = std::find_if(ids, end, [](int64_t value) { return value < 0; });
      if (id != end) slice_.top_bit_id = {.id = *id, .row = values_->FindRow(positions[id - ids])};
    }
    return absl::OkStatus();
  }

  absl::Status CheckWeightsArePresent() const {
    const uint8_t* has_weight = weights_->present();
    const uint8_t* has_id = values_->present();
    if (has_weight == nullptr) return absl::OkStatus();
    for (int64_t position = 0; position < values_->position_count(); ++position) {
      if (has_weight[position] >= (has_id != nullptr ? has_id[position] : 1)) continue;
      return MakeLocatedError(BatchLabel{table_index_, "table"}, ", ",
                              KeyLabel{key_.weight_name, "column"}, ", ",
                              RowLabel{weights_->FindRow(position)}, ": a weight is ",
                              weights_->DescribeAbsent(position), ", but its id is not");
    }
    return absl::OkStatus();
  }

  KeySlice& slice_;
  const LoadedKey& key_;
  int64_t table_index_;
  ConversionTraits traits_;
  std::unique_ptr<FeatureCursor> values_;
  std::unique_ptr<FeatureCursor> weights_;
  int64_t id_count_ = 0;
};

class GroupWriter {
 public:
  explicit GroupWriter(GroupTask& task)
      : task_(task),
        mask_(task.context->execution.allocator),
        kept_offsets_(task.context->execution.allocator),
        removed_offsets_(task.context->execution.allocator) {
    for (KeySlice& slice : task.slices) writers_.emplace_back(slice, task);
  }

  absl::Status WriteBlock(int64_t row_count, int32_t* lengths) {
    for (SliceWriter& writer : writers_) SP_RETURN_IF_ERROR(writer.Advance(row_count));
    const FeatureCursor& first = writers_.front().values();
    const uint8_t* mask = IntersectMasks();
    const int64_t aligned_count =
        mask == first.present() ? first.present_count() : CountMask(mask, first.position_count());
    const Selection kept =
        SelectKeptPositions(first, mask, task_.slices.front().key->plan->limit, lengths,
                            kept_offsets_.Reserve(first.position_count()));
    const LengthSummary block =
        kept.offsets == nullptr ? first.length_summary() : SummarizeLengths(lengths, row_count);
    LengthSummary& total = task_.length_summary;
    total = {.sum = total.sum + block.sum,
             .min = std::min(total.min, block.min),
             .max = std::max(total.max, block.max)};
    for (size_t i = 0; i < writers_.size(); ++i) {
      SliceWriter& writer = writers_[i];
      task_.slices[i].health.ids_dropped += writer.values().present_count() - aligned_count;
      task_.slices[i].health.ids_truncated += aligned_count - kept.count;
      SP_RETURN_IF_ERROR(ForEachTile(kept, writer, &SliceWriter::Write));
      if (kept.count < writer.values().present_count() && writer.NeedsRemovedValues()) {
        SP_RETURN_IF_ERROR(ForEachTile(SelectRemoved(writer.values(), kept), writer,
                                       &SliceWriter::InspectRemoved));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ForEachTile(Selection positions, SliceWriter& writer,
                           absl::Status (SliceWriter::*process)(Selection)) const {
    for (int64_t start = 0; start < positions.count; start += kTileSize) {
      // One row can be a whole column.
      if (start % (64 * kTileSize) == 0) task_.context->execution.ThrowIfCancelled();
      SP_RETURN_IF_ERROR(
          (writer.*process)(positions.Slice(start, std::min(kTileSize, positions.count - start))));
    }
    return absl::OkStatus();
  }

  // Marks the positions that are present in every key. Returns null if all are.
  const uint8_t* IntersectMasks() {
    const uint8_t* intersection = nullptr;
    for (const SliceWriter& writer : writers_) {
      const uint8_t* present = writer.values().present();
      if (present == nullptr) continue;
      if (intersection != nullptr) {
        uint8_t* both = mask_.Reserve(writer.values().position_count());
        std::transform(present, present + writer.values().position_count(), intersection, both,
                       std::bit_and<uint8_t>());
        present = both;
      }
      intersection = present;
    }
    return intersection;
  }

  // Selects the present positions that are not in `kept`.
  Selection SelectRemoved(const FeatureCursor& values, Selection kept) {
    const int64_t count = values.position_count();
    uint8_t* removed = mask_.Reserve(count);
    if (values.present() != nullptr) {
      std::copy_n(values.present(), count, removed);
    } else {
      std::fill_n(removed, count, 1);
    }
    for (int64_t i = 0; i < kept.count; ++i) removed[kept[i]] = 0;
    return SelectByMask(removed, count, removed_offsets_.Reserve(count));
  }

  GroupTask& task_;
  absl::InlinedVector<SliceWriter, 1> writers_;
  Scratch<uint8_t> mask_;
  Scratch<int64_t> kept_offsets_;
  Scratch<int64_t> removed_offsets_;
};

}  // namespace

absl::Status RunGroupTask(GroupTask& task) {
  GroupWriter writer(task);
  const int64_t block_row_count = ChooseBlockRowCount(*task.slices.front().key->values);
  for (int64_t row = 0; row < task.row_count; row += block_row_count) {
    SP_RETURN_IF_ERROR(
        writer.WriteBlock(std::min(block_row_count, task.row_count - row), task.lengths + row));
  }
  return absl::OkStatus();
}

}  // namespace sparseprep
