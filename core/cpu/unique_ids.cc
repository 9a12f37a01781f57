// Each group's ids are dictionary-encoded as one array. The dictionary is in order of first
// occurrence, so it is the sequence of kept ids, and the codes are the reverse indices.
#include "core/cpu/unique_ids.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/base/thread_pool.h"
#include "core/cpu/tasks.h"
#include "core/rows/gather.h"
#include "core/rows/reverse_indices.h"
#include "core/simd/rows.h"

namespace sparseprep {
namespace {

// The first occurrences are the kept ids.
struct EncodedGroup : IdGroup, GroupEncoding {
  // The offset of the group's kept ids in the output.
  int32_t kept_offset = 0;

  int32_t CountKeptBefore(int64_t index) const {
    return static_cast<int32_t>(std::ranges::lower_bound(first_indices, index) -
                                first_indices.begin());
  }
};

// Consecutive rows of one key.
struct RowRange {
  const EncodedGroup* group;
  // The index of the first id in the group, and of the first row in the output's lengths.
  int64_t first_id;
  int64_t first_row;
};

class UniqueIdFilter {
 public:
  UniqueIdFilter(const IdGroups& input, std::span<const GroupEncoding> encodings, RowMap& map,
                 const ExecutionContext& context)
      : keys_(input.keys), total_(input.extent), map_(map), context_(context) {
    groups_.reserve(input.groups.size());
    for (size_t i = 0; i < encodings.size(); ++i)
      groups_.push_back({input.groups[i], encodings[i]});
  }

  void Run() {
    AllocateOutput();
    MakeChunks();
    WriteOutput();
    for (const EncodedGroup& group : groups_) AppendSegments(group, MakeCodeMaps(group));
    ReplaceRows();
  }

 private:
  void AllocateOutput() {
    OutputFormat format{.allocator = context_.allocator, .weighted = map_.weighted};
    for (EncodedGroup& group : groups_) {
      group.kept_offset = kept_count_;
      kept_count_ += static_cast<int32_t>(group.first_indices.size());
      format.wide |= group.ids.wide();
    }
    const auto storage = std::make_shared<std::pair<Result, Source>>();
    auto& [result, source] = *storage;
    output_.lengths = AllocateLengths(format, total_.row_count, result);
    AllocateIds(format, kept_count_, result, output_);
    source_ = &(source = MakeSource(result.batch, 0));
    const int64_t words_per_id = (format.wide ? 2 : 1) + (map_.weighted ? 1 : 0);
    map_.RetainMemory(storage, (kept_count_ * words_per_id + total_.row_count) * 4);
    map_.wide |= format.wide;
    original_lengths_ = map_.AllocateOwned<int32_t>(context_.allocator, total_.row_count);
    unique_ids_->original_lengths = original_lengths_;
    unique_ids_->id_count = total_.id_count;
  }

  // Makes each key's new chunk, and computes the key's offsets, which are in key order.
  void MakeChunks() {
    chunks_ = map_.AllocateOwned<RowChunk>(context_.allocator, map_.keys.size());
    std::ranges::fill(chunks_, RowChunk{});
    offsets_.resize(map_.keys.size());
    std::vector<int64_t> input_id_counts(map_.keys.size());
    const auto sample_count = static_cast<int32_t>(map_.sample_count);
    for (const EncodedGroup& group : groups_) {
      int64_t id_count = 0;
      int32_t kept_count = 0;
      for (const KeyOutput& key : group.keys) {
        id_count += input_id_counts[key.key] = key.extent.id_count;
        const int32_t first_kept = std::exchange(kept_count, group.CountKeptBefore(id_count));
        chunks_[key.key] = {.source = source_,
                            .logical_id_count = kept_count - first_kept,
                            .physical_id_count = kept_count - first_kept,
                            .first_id = group.kept_offset + first_kept,
                            .physical_row_count = sample_count,
                            .sample_count = sample_count,
                            .uniform_length = RowChunk::kRagged,
                            .packed = true};
      }
    }
    KeyOffsets next;
    for (size_t key = 0; key < offsets_.size(); ++key) {
      offsets_[key] = next;
      if (chunks_[key].source == nullptr) {
        // The cap prevents an overflow. MaterializeResult rejects a key that exceeds it.
        next.map_id += std::min(ComputeLogicalExtent(map_.rows[key].chunks).id_count, kMaxElements);
        continue;
      }
      chunks_[key].lengths = output_.lengths + next.row;
      next.row += sample_count;
      next.input_id += input_id_counts[key];
      next.map_id += chunks_[key].physical_id_count;
    }
  }

  void WriteOutput() {
    const int64_t job_size = EstimateWork(keys_);
    const std::vector<Task> tasks =
        SplitIntoTasks(keys_, context_.threads.ComputeTaskSize(job_size));
    std::vector<RowRange> ranges;
    auto task = tasks.begin();
    for (const EncodedGroup& group : groups_) {
      int64_t first_id = 0;
      for (const KeyOutput& key : group.keys) {
        int64_t first_row = offsets_[key.key].row;
        for (; task != tasks.end() && task->key_output == &key; ++task) {
          ranges.push_back({.group = &group, .first_id = first_id, .first_row = first_row});
          first_id += task->id_count;
          first_row += task->row_count;
        }
      }
    }
    context_.threads.Run(job_size, tasks.size(), [&](size_t i) {
      context_.ThrowIfCancelled();
      WriteRows(tasks[i], ranges[i]);
    });
  }

  void WriteRows(const Task& task, const RowRange& range) const {
    const EncodedGroup& group = *range.group;
    const int32_t first_kept = group.CountKeptBefore(range.first_id);
    const std::span<const int32_t> kept_indices =
        group.first_indices.first(group.CountKeptBefore(range.first_id + task.id_count))
            .subspan(first_kept);
    const int32_t output_offset = group.kept_offset + first_kept;
    Gather(group.ids, kept_indices, output_.values + output_offset);
    if (map_.weighted) Gather(group.weights, kept_indices, output_.weights + output_offset);

    int32_t* const input_lengths = original_lengths_.data() + range.first_row;
    CopyLengths(task.start, task.row_count, input_lengths);
    auto next_kept = kept_indices.begin();
    int64_t row_end = range.first_id;
    for (int64_t row = 0; row < task.row_count; ++row) {
      row_end += input_lengths[row];
      const auto row_begin = next_kept;
      while (next_kept != kept_indices.end() && *next_kept < row_end) ++next_kept;
      output_.lengths[range.first_row + row] = static_cast<int32_t>(next_kept - row_begin);
    }
  }

  // Returns the code map of each of the group's ranges, or an empty list if none needs one.
  std::vector<const int32_t*> MakeCodeMaps(const EncodedGroup& group) {
    const int64_t base_index = offsets_[group.keys.front().key].map_id;
    const size_t last_key = group.keys.back().key;
    const bool is_contiguous_in_map =
        offsets_[last_key].map_id - base_index == chunks_[last_key].first_id - group.kept_offset;
    if (is_contiguous_in_map && group.ranges.code_maps.empty()) return {};

    // A code counts only the group's kept ids, so it must skip those of any keys in between.
    int32_t* adjusted_codes = nullptr;
    if (!is_contiguous_in_map) {
      int32_t* next = adjusted_codes =
          map_.AllocateOwned<int32_t>(context_.allocator, std::ssize(group.first_indices)).data();
      for (const KeyOutput& key : group.keys) {
        for (int32_t i = 0; i < chunks_[key.key].physical_id_count; ++i) {
          *next++ = static_cast<int32_t>(offsets_[key.key].map_id - base_index + i);
        }
      }
    }
    std::vector<const int32_t*> code_maps = {adjusted_codes};
    for (Buffer<int32_t> code_map : group.ranges.code_maps) {
      if (adjusted_codes != nullptr) Gather(adjusted_codes, code_map.span(), code_map.data());
      const Array<int32_t> array = std::move(code_map).Finish();
      map_.RetainMemory(array.owner(), array.span().size_bytes());
      code_maps.push_back(array.data());
    }
    return code_maps;
  }

  // A segment ends where a key or a range does, and is at most one task long.
  void AppendSegments(const EncodedGroup& group, const std::vector<const int32_t*>& code_maps) {
    const int64_t task_size = context_.threads.ComputeTaskSize(total_.id_count);
    const int64_t range_size = group.ranges.range_size;
    int64_t begin = 0;
    for (const KeyOutput& key : group.keys) {
      const int64_t key_begin = begin;
      for (const int64_t key_end = begin + key.extent.id_count; begin < key_end;) {
        const int64_t range = begin / range_size;
        const int64_t end = std::min({key_end, (range + 1) * range_size, begin + task_size});
        unique_ids_->segments.push_back(
            {.codes = {group.codes + begin, group.codes + end},
             .code_map = code_maps.empty() ? nullptr : code_maps[range],
             .base_index = offsets_[group.keys.front().key].map_id,
             .output_offset = offsets_[key.key].input_id + begin - key_begin});
        begin = end;
      }
    }
  }

  void ReplaceRows() {
    for (const KeyOutput& key : keys_) {
      KeyRows& rows = map_.rows[key.key];
      if (std::ranges::any_of(rows.chunks, &RowChunk::expanded)) {
        const std::span<int32_t> indices =
            map_.AllocateOwned<int32_t>(context_.allocator, map_.sample_count);
        JoinInverseIndices(rows.chunks, indices.data());
        if (rows.input_row_indices != nullptr) {
          Gather(rows.input_row_indices, indices, indices.data());
        }
        rows.input_row_indices = indices.data();
      }
      rows.chunks = chunks_.subspan(key.key, 1);
      if (!key.plan->hashes.empty()) rows.is_unsigned = false;
    }
    map_.health.unique_ratio =
        kept_count_ > 0 ? static_cast<double>(total_.id_count) / kept_count_ : 1;
    map_.unmodified_input = nullptr;
    map_.unique_ids = unique_ids_;
  }

  struct KeyOffsets {
    // The index of the key's first row and first id among those that enter `unique`.
    int64_t row = 0;
    int64_t input_id = 0;
    // The index of its first id among all ids of the map after `unique`.
    int64_t map_id = 0;
  };

  const std::span<const KeyOutput> keys_;
  const Extent total_;
  RowMap& map_;
  const ExecutionContext& context_;
  const std::shared_ptr<UniqueIds> unique_ids_ = std::make_shared<UniqueIds>();
  std::vector<EncodedGroup> groups_;

  int32_t kept_count_ = 0;
  Outputs output_;
  const Source* source_ = nullptr;
  std::span<int32_t> original_lengths_;
  // One element for each key of the map.
  std::span<RowChunk> chunks_;
  std::vector<KeyOffsets> offsets_;
};

}  // namespace

void KeepUniqueIds(const IdGroups& input, EncodedIdGroups encoded, RowMap& map,
                   const ExecutionContext& context) {
  const Array<int32_t> codes = std::move(encoded.codes).Finish();
  map.RetainMemory(codes.owner(), codes.span().size_bytes());
  UniqueIdFilter(input, encoded.groups, map, context).Run();
}

}  // namespace sparseprep
