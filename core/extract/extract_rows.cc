// Extraction has two parallel passes. The first loads each column's row structure, which bounds
// every size. The second converts the values; each task writes one chunk for each of its keys.
#include "core/extract/extract_rows.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "core/base/key_index.h"
#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/base/thread_pool.h"
#include "core/extract/group_task.h"
#include "core/extract/load_group.h"
#include "core/rows/id_errors.h"
#include "core/rows/output_size.h"
#include "core/simd/hash.h"
#include "core/simd/rows.h"

namespace sparseprep {
namespace {

// Job sizes are in ids copied, and converting a value costs about this many.
constexpr int64_t kCostPerPosition = 4;
constexpr int64_t kCostPerColumn = 256;

// Returns, for each of `names`, its index in `table`, or -1.
absl::StatusOr<std::vector<int32_t>> MapColumns(const Table& table, const Keys& names,
                                                bool needs_same_names) {
  if (table.columns.size() != table.names.size()) {
    return MakeInvalidArgumentError("has ", table.columns.size(), " columns and ",
                                    table.names.size(), " names; expected a name for each column");
  }
  if (table.row_count < 0 || table.row_count > kMaxElements) {
    return MakeInvalidArgumentError("row_count is ", table.row_count, "; expected 0 to ",
                                    kMaxElements);
  }
  std::vector<int32_t> indices;
  if (table.names == names) return indices;
  SP_ASSIGN_OR_RETURN(const KeyIndex index, KeyIndex::Create(table.names));
  for (const std::string& name : names) indices.push_back(index.Find(name).value_or(-1));
  if (needs_same_names && table.names.size() > names.size()) {
    const auto extra = std::ranges::find_if(
        table.names,
        [first = *KeyIndex::Create(names)](const std::string& name) { return !first.Find(name); });
    return MakeLocatedError("has ", KeyLabel{*extra, "column"}, ", which the first table lacks");
  }
  return indices;
}

// Runs `task` for each index, and returns the first error in index order.
template <class Task>
absl::Status RunTasks(int64_t job_size, size_t task_count, const ExecutionContext& context,
                      Task task) {
  std::vector<absl::Status> statuses(task_count);
  std::atomic<size_t> first_failure = task_count;
  context.threads.Run(job_size, task_count, [&](size_t i) {
    if (i > first_failure.load(std::memory_order_relaxed)) return;
    context.ThrowIfCancelled();
    statuses[i] = task(i);
    if (!statuses[i].ok()) first_failure.store(i, std::memory_order_relaxed);
  });
  const auto failure = std::ranges::find_if_not(statuses, &absl::Status::ok);
  return failure == statuses.end() ? absl::OkStatus() : *failure;
}

class Extractor {
 public:
  Extractor(const ExtractPlan& plan, const ExecutionContext& context)
      : plan_(plan),
        key_count_(plan.keys.size()),
        context_(context),
        budgets_(context.max_output_bytes),
        map_{.keys = plan.keys,
             .request_keys = plan.keys,
             .rows = std::vector<KeyRows>(key_count_)} {}

  absl::Status Load(const Keys& names, std::span<const Table> tables) {
    tables_.reserve(tables.size());
    for (int64_t i = 0; i < std::ssize(tables); ++i) {
      // Each table costs this much even if it has no rows, or none of the columns.
      if (!budgets_.chunks.Consume((key_count_ + names.size()) * sizeof(LoadedKey))) {
        return budgets_.chunks.MakeError();
      }
      auto indices = MapColumns(tables[i], names, plan_.reads_all_columns);
      if (!indices.ok()) return PrependLocation(indices.status(), BatchLabel{i, "table"}, ": ");
      tables_.push_back({tables[i], i, *std::move(indices), names, budgets_, context_});
      map_.sample_count += tables[i].row_count;
    }
    SP_RETURN_IF_ERROR(CheckElementCount(map_.sample_count, "samples"));
    const int64_t row_count = map_.sample_count * std::ssize(plan_.keys);
    SP_RETURN_IF_ERROR(CheckOutputBytes(row_count * 4, context_));

    for (TableContext& table : tables_) {
      table.ones = Buffer<int32_t>(context_.allocator, key_count_ > 0 ? table.table.row_count : 0);
      std::ranges::fill(table.ones.span(), 1);
    }
    keys_.resize(tables.size() * key_count_);
    const size_t group_count = plan_.groups.size();
    return RunTasks(row_count + kCostPerColumn * std::ssize(keys_), tables.size() * group_count,
                    context_, [&](size_t i) {
                      const size_t table = i / group_count;
                      return LoadGroup(plan_, plan_.groups[i % group_count], tables_[table],
                                       std::span(keys_).subspan(table * key_count_, key_count_));
                    });
  }

  absl::StatusOr<RowMap> Convert(bool key_health) && {
    int64_t job_size = 0;
    for (const LoadedKey& key : keys_) {
      job_size += EstimateCost(*key.values) + kCostPerColumn;
      map_.weighted |= key.weights != nullptr;
    }
    const int64_t task_size = context_.threads.ComputeTaskSize(job_size);
    for (const std::vector<int32_t>& group : plan_.groups) {
      first_tasks_.push_back(tasks_.size());
      for (const TableContext& table : tables_) AddTasks(group, table, task_size);
    }
    first_tasks_.push_back(tasks_.size());
    AllocateOutputs(key_health);
    SP_RETURN_IF_ERROR(RunTasks(job_size, tasks_.size(), context_,
                                [&](size_t i) { return RunGroupTask(tasks_[i]); }));
    SP_RETURN_IF_ERROR(BuildChunks());
    std::vector<int64_t> row_counts;
    row_counts.reserve(tables_.size());
    for (const TableContext& table : tables_) row_counts.push_back(table.table.row_count);
    RecordInputRowCounts(row_counts, map_, context_.allocator);
    return std::move(map_);
  }

 private:
  static int64_t EstimateCost(const FeatureColumn& column) {
    return kCostPerPosition * column.position_count() + std::ssize(column.lengths());
  }

  const LoadedKey& GetKey(const TableContext& table, int32_t key) const {
    return keys_[table.index * key_count_ + key];
  }

  std::span<GroupTask> GetTasks(size_t group) {
    return std::span(tasks_).subspan(first_tasks_[group],
                                     first_tasks_[group + 1] - first_tasks_[group]);
  }

  // Adds at least one task, so that every key has a chunk.
  void AddTasks(std::span<const int32_t> group, const TableContext& table, int64_t task_size) {
    const LoadedKey& key = GetKey(table, group.front());
    const std::span<const int32_t> lengths = key.values->lengths();
    const int64_t row_count = std::ssize(lengths);
    const int64_t task_count =
        std::clamp<int64_t>(EstimateCost(*key.values) * std::ssize(group) / task_size, 1,
                            std::max<int64_t>(row_count, 1));
    const RowLimit limit = key.plan->limit;
    for (int64_t i = 0; i < task_count; ++i) {
      GroupTask task{.context = &table, .first_row = row_count * i / task_count};
      task.row_count = row_count * (i + 1) / task_count - task.first_row;
      if (task_count == 1 && !limit.IsSet()) {
        task.max_id_count = key.values->position_count();
      } else {
        for (const int32_t length : lengths.subspan(task.first_row, task.row_count)) {
          task.max_id_count += std::min(length, limit.max_length);
        }
      }
      tasks_.push_back(task);
      slice_count_ += group.size();
    }
  }

  static bool IsWide(const LoadedKey& key) {
    const std::vector<HashRule>& hashes = key.plan->hashes;
    return hashes.empty() ? !key.values->traits().fits_int32 : HasWideResults(hashes.back());
  }

  // Returns whether the key's ids are unsigned in some tables only.
  bool HasMixedSigns(int32_t key) const {
    if (tables_.size() == 1) return false;
    const auto is_unsigned = [&](const TableContext& table) {
      return GetKey(table, key).values->traits().is_unsigned;
    };
    return std::ranges::any_of(tables_, is_unsigned) && !std::ranges::all_of(tables_, is_unsigned);
  }

  // Makes each task's slices, and gives them and the lengths their parts of one allocation.
  void AllocateOutputs(bool key_health) {
    slices_.resize(slice_count_);
    KeySlice* next_slice = slices_.data();
    // Counts pairs of 32-bit words, so that every array is aligned for 64-bit ids.
    const auto count_pairs = [](int64_t size, bool wide) { return wide ? size : (size + 1) / 2; };
    int64_t pair_count = 0;
    for (size_t group = 0; group < plan_.groups.size(); ++group) {
      const std::vector<int32_t>& keys = plan_.groups[group];
      for (GroupTask& task : GetTasks(group)) {
        task.slices = {std::exchange(next_slice, next_slice + keys.size()), keys.size()};
        pair_count += count_pairs(task.row_count, false);
      }
      for (size_t i = 0; i < keys.size(); ++i) {
        const ConverterPointer& converter = plan_.key_plans[keys[i]].feature->converter;
        const bool has_mixed_signs = HasMixedSigns(keys[i]);
        for (GroupTask& task : GetTasks(group)) {
          const LoadedKey& key = GetKey(*task.context, keys[i]);
          task.slices[i] = {.key = &key,
                            .ids = {nullptr, IsWide(key)},
                            .counts_unknown_tokens =
                                key_health && converter && converter->GetUnknownId().has_value(),
                            .finds_top_bit = has_mixed_signs};
          pair_count += count_pairs(task.max_id_count, task.slices[i].ids.wide()) +
                        (map_.weighted ? count_pairs(task.max_id_count, false) : 0);
        }
      }
    }
    int64_t* next = map_.AllocateOwned<int64_t>(context_.allocator, pair_count + 1).data();
    const auto take = [&](int64_t size, bool wide) {
      return MutableColumn(std::exchange(next, next + count_pairs(size, wide)), wide);
    };
    for (GroupTask& task : tasks_) {
      task.lengths = static_cast<int32_t*>(take(task.row_count, false).address());
      for (KeySlice& slice : task.slices) {
        slice.ids = take(task.max_id_count, slice.ids.wide());
        if (map_.weighted) slice.weights = take(task.max_id_count, false);
        map_.wide |= slice.ids.wide();
      }
    }
  }

  absl::Status BuildChunks() {
    RowChunk* chunk =
        map_.AllocateOwned<RowChunk>(context_.allocator, slice_count_ + key_count_).data();
    Source* source = map_.AllocateOwned<Source>(context_.allocator, slice_count_).data();
    for (size_t group = 0; group < plan_.groups.size(); ++group) {
      const std::span<const GroupTask> tasks = GetTasks(group);
      for (size_t i = 0; i < plan_.groups[group].size(); ++i) {
        const int32_t key = plan_.groups[group][i];
        map_.rows[key].chunks = {chunk, tasks.size()};
        for (const GroupTask& task : tasks) {
          const LengthSummary& summary = task.length_summary;
          *source = {.ids = task.slices[i].ids,
                     .weights = task.slices[i].weights,
                     .id_count = summary.sum,
                     .batch = task.context->index};
          *chunk++ = {.source = source++,
                      .lengths = task.lengths,
                      .logical_id_count = summary.sum,
                      .physical_id_count = static_cast<int32_t>(summary.sum),
                      .physical_row_count = static_cast<int32_t>(task.row_count),
                      .sample_count = static_cast<int32_t>(task.row_count),
                      .uniform_length = summary.GetUniformLength(),
                      .packed = true};
          AddHealth(key, task, task.slices[i]);
        }
        ++chunk;
        SP_RETURN_IF_ERROR(SetSign(key, tasks, i));
      }
    }
    return absl::OkStatus();
  }

  void AddHealth(int32_t key, const GroupTask& task, const KeySlice& slice) {
    KeyHealth& health = map_.rows[key].health;
    health.nulls +=
        slice.health.nulls + (task.first_row == 0 ? slice.key->values->null_row_count() : 0);
    health.unknown_tokens += slice.health.unknown_tokens;
    map_.CountDroppedIds(key, slice.health.ids_dropped);
    map_.CountTruncatedIds(key, slice.health.ids_truncated);
  }

  // `member` is the index of `key` in the slices of `tasks`.
  absl::Status SetSign(int32_t key, std::span<const GroupTask> tasks, size_t member) {
    bool has_ids[2] = {};
    const GroupTask* top_bit_task = nullptr;
    for (const GroupTask& task : tasks) {
      const KeySlice& slice = task.slices[member];
      const bool is_unsigned = slice.key->values->traits().is_unsigned;
      map_.rows[key].is_unsigned |= is_unsigned && slice.key->plan->hashes.empty();
      has_ids[is_unsigned] |= slice.has_present_value;
      if (slice.top_bit_id && top_bit_task == nullptr) top_bit_task = &task;
    }
    // A table without ids must not change how the others' ids are read.
    if (has_ids[0] && !has_ids[1]) map_.rows[key].is_unsigned = false;
    if (!has_ids[0] || !has_ids[1] || top_bit_task == nullptr) return absl::OkStatus();
    const KeySlice& slice = top_bit_task->slices[member];
    return MakeMixedSignError({top_bit_task->context->index, "table"}, plan_.keys[key],
                              slice.top_bit_id->row, slice.top_bit_id->id,
                              slice.key->values->traits().is_unsigned);
  }

  const ExtractPlan& plan_;
  const size_t key_count_;
  const ExecutionContext& context_;
  ExtractBudgets budgets_;
  std::vector<TableContext> tables_;
  // Indexed by [table][key].
  std::vector<LoadedKey> keys_;
  // In the order of groups, tables and rows. `first_tasks_` has each group's first, then the count.
  std::vector<GroupTask> tasks_;
  std::vector<size_t> first_tasks_;
  std::vector<KeySlice> slices_;
  size_t slice_count_ = 0;
  RowMap map_;
};

}  // namespace

absl::StatusOr<RowMap> ExtractRows(const ExtractPlan& plan, const Keys& names,
                                   std::span<const Table> tables, bool key_health,
                                   const ExecutionContext& context) {
  Extractor extractor(plan, context);
  SP_RETURN_IF_ERROR(extractor.Load(names, tables));
  return std::move(extractor).Convert(key_health);
}

}  // namespace sparseprep
