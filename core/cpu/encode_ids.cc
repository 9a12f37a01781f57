// The number of distinct ids is unknown in advance. So a large input first goes through a hash
// table for each thread, and is partitioned by hash instead if those tables grow too fast.
#include "core/cpu/encode_ids.h"

#include <algorithm>
#include <atomic>
#include <optional>

#include "core/base/thread_pool.h"
#include "core/cpu/dictionary_encode.h"
#include "core/cpu/encode_by_bucket.h"
#include "core/cpu/id_table.h"
#include "core/rows/gather.h"

namespace sparseprep {
namespace {

// DictionaryEncode's table and scratch arrays fit in the cache up to this many ids.
constexpr int32_t kMaxSmallCount = 1 << 17;
// The number of ids between checks for cancellation and of the table's size.
constexpr int64_t kStepSize = 1 << 13;
// Each range inserts the common ids again, so ranges are larger than tasks: about one per thread.
constexpr int64_t kTasksPerRange = 8;

// Most of the first ids of any range are new, so a table may reach a minimum size regardless.
bool HasTooManyDistinctIds(int64_t distinct_count, int64_t encoded_count, int64_t range_size) {
  constexpr int64_t kMaxCachedCount = 80'000;
  return distinct_count > std::min(kMaxCachedCount, range_size / 6) &&
         distinct_count > encoded_count / 4;
}

// Adds the ids of `range_table`, whose first indices are at `range_first_indices`, to `table`.
// Returns their codes in `table`.
Buffer<int32_t> MergeTable(const IdTable& range_table, const int32_t* range_first_indices,
                           IdTable& table, int32_t* first_indices, Allocator& allocator) {
  Buffer<int32_t> code_map(allocator, range_table.size());
  const int32_t old_size = table.size();
  const Buffer<int32_t> range_codes(allocator, old_size + range_table.size());
  table.Encode(range_table.ids().data(), 0, range_table.size(), code_map.data(),
               range_codes.data());
  // The arrays may overlap, but no element moves to a higher address.
  Gather(range_first_indices, range_codes.span().first(table.size()).subspan(old_size),
         first_indices + old_size);
  return code_map;
}

std::optional<IdEncoding> TryEncodeWithTables(Column ids, int32_t count, int32_t* codes,
                                              int32_t* first_indices,
                                              const ExecutionContext& context) {
  const int64_t min_range_size =
      std::max<int64_t>(context.threads.ComputeTaskSize(count) * kTasksPerRange, kMaxSmallCount);
  std::vector<std::optional<IdTable>> tables(std::max<int64_t>(count / min_range_size, 1));
  const int64_t range_size = (count + std::ssize(tables) - 1) / std::ssize(tables);
  std::atomic<bool> abandoned = false;
  context.threads.Run(count, tables.size(), [&](size_t range) {
    // The table is local until it is complete, so that threads do not share its cache line.
    IdTable table(context.allocator);
    const int64_t begin = range * range_size;
    const int64_t end = std::min<int64_t>(begin + range_size, count);
    for (int64_t next = begin; next < end && !abandoned; next += kStepSize) {
      context.ThrowIfCancelled();
      if (HasTooManyDistinctIds(table.size(), next - begin, range_size)) abandoned = true;
      table.Encode(ids, next, std::min(next + kStepSize, end), codes, first_indices + begin);
    }
    tables[range].emplace(std::move(table));
  });
  if (abandoned) return std::nullopt;

  IdEncoding encoding{.range_size = range_size};
  IdTable& merged = *tables.front();
  for (size_t range = 1; range < tables.size(); ++range) {
    context.ThrowIfCancelled();
    encoding.code_maps.push_back(MergeTable(*tables[range], first_indices + range * range_size,
                                            merged, first_indices, context.allocator));
  }
  encoding.distinct_count = merged.size();
  return encoding;
}

}  // namespace

IdEncoding EncodeIds(Column ids, int32_t count, int32_t* codes, int32_t* first_indices,
                     const ExecutionContext& context) {
  if (count == 0) return {};
  context.ThrowIfCancelled();
  if (count <= kMaxSmallCount) {
    return {.distinct_count =
                DictionaryEncode(ids, count, codes, first_indices, context.allocator)};
  }
  if (auto encoding = TryEncodeWithTables(ids, count, codes, first_indices, context)) {
    return *std::move(encoding);
  }
  return {.distinct_count = EncodeByBucket(ids, count, codes, first_indices, context)};
}

}  // namespace sparseprep
