#include "core/cpu/tasks.h"

#include <algorithm>

#include "core/simd/rows.h"

namespace sparseprep {
namespace {

// Rows are added to a task in about this many steps, so that its size is close to `task_size`.
constexpr int64_t kStepsPerTask = 8;

void SplitKeyOutput(const KeyOutput& key_output, int64_t task_size, std::vector<Task>& tasks) {
  Task task{.key_output = &key_output, .start = RowCursor::MakeAtStart(key_output.chunks)};
  for (const RowChunk& chunk : key_output.chunks) {
    const int32_t row_count = chunk.logical_row_count();
    const int64_t work =
        EstimateWork(key_output, {.row_count = row_count, .id_count = chunk.logical_id_count});
    const int64_t step_count = std::max<int64_t>(work * kStepsPerTask / task_size, 1);
    const int64_t rows_per_step = std::max<int64_t>(row_count / step_count, 1);
    for (RowCursor cursor{.chunk = &chunk, .end = task.start.end}; cursor.row < row_count;) {
      const auto count =
          static_cast<int32_t>(std::min<int64_t>(rows_per_step, row_count - cursor.row));
      const int64_t id_count =
          count == row_count ? chunk.logical_id_count : CountIds(chunk, cursor.row, count);
      cursor.row += count;
      cursor.id += id_count;
      task.row_count += count;
      task.id_count += id_count;
      const Extent task_extent{.row_count = task.row_count, .id_count = task.id_count};
      if (EstimateWork(key_output, task_extent) < task_size) continue;
      tasks.push_back(task);
      task = {.key_output = &key_output, .start = cursor};
    }
  }
  if (task.row_count > 0) tasks.push_back(task);
}

}  // namespace

std::vector<Task> SplitIntoTasks(std::span<const KeyOutput> key_outputs, int64_t task_size) {
  std::vector<Task> tasks;
  tasks.reserve(key_outputs.size());
  for (const KeyOutput& key_output : key_outputs) {
    if (key_output.extent.row_count == 0) continue;
    if (EstimateWork(key_output, key_output.extent) > task_size) {
      SplitKeyOutput(key_output, task_size, tasks);
    } else {
      tasks.push_back({.key_output = &key_output,
                       .start = RowCursor::MakeAtStart(key_output.chunks),
                       .row_count = key_output.extent.row_count,
                       .id_count = key_output.extent.id_count});
    }
  }
  return tasks;
}

}  // namespace sparseprep
