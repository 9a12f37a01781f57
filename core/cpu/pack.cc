#include "core/cpu/pack.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>
#include <vector>

#include "core/base/prefetch.h"
#include "core/base/thread_pool.h"
#include "core/rows/fixed_batch.h"
#include "core/rows/id_errors.h"
#include "core/rows/key_orders.h"
#include "core/rows/outputs.h"
#include "core/simd/copy.h"
#include "core/simd/rows.h"

namespace sparseprep {
namespace {

constexpr int64_t kMinBatchCount = 16;
constexpr int64_t kMaxElementsPerChunk = 48;
// The size of a 64-bit id and its weight.
constexpr int64_t kMaxBytesPerElement = 12;

bool IsFixedAndCompatible(const Batch& batch, const Batch& first) {
  return batch.keys.size() == first.keys.size() && HasFixedShape(batch) &&
         batch.id_type == first.id_type && batch.values.index() == first.values.index() &&
         batch.weights.has_value() == first.weights.has_value();
}

bool HasSameUnsignedKeys(const Batch& batch, const KeyOrder& order, const Batch& first) {
  if (order.is_identity) return batch.unsigned_keys == first.unsigned_keys;
  if (batch.unsigned_keys.size() != first.unsigned_keys.size()) return false;
  int32_t previous = -1;
  return std::ranges::all_of(batch.unsigned_keys, [&](int32_t key) {
    return key > std::exchange(previous, key) && key < std::ssize(batch.keys) &&
           std::ranges::binary_search(first.unsigned_keys, order.key_indices[key]);
  });
}

// Writes the id count of each key to `id_counts`. Returns false if the batch's lengths are invalid.
bool CountIdsPerKey(const Batch& batch, std::span<int32_t> id_counts) {
  const LengthSummary summary = SummarizeLengths(batch.lengths.data(), std::ssize(batch.lengths));
  if (summary.min < 0 || std::cmp_not_equal(summary.sum, Size(batch.values))) return false;
  const size_t sample_count = batch.lengths.size() / id_counts.size();
  // A constant stride lets the compiler vectorize.
  if (sample_count == 1) {
    std::ranges::copy(batch.lengths, id_counts.begin());
    return true;
  }
  if (sample_count == 2) {
    const int32_t* const lengths = batch.lengths.data();
    for (size_t key = 0; key < id_counts.size(); ++key) {
      id_counts[key] = lengths[2 * key] + lengths[2 * key + 1];
    }
    return true;
  }
  std::ranges::fill(id_counts, 0);
  for (size_t sample = 0; sample < sample_count; ++sample) {
    const int32_t* lengths = batch.lengths.data() + sample;
    for (size_t key = 0; key < id_counts.size(); ++key) {
      id_counts[key] += lengths[key * sample_count];
    }
  }
  return true;
}

// Consecutive batches, which one thread packs.
struct PackTask {
  std::span<const Batch> batches;
  // The key order of each batch.
  const KeyOrder* orders;
  // The id counts, indexed by [batch][index of the key in that batch].
  int32_t* id_counts;
  // Each key's output range for lengths and for ids. Before ScanRanges, `end` is the range's size.
  std::vector<OutputRange> length_ranges;
  std::vector<OutputRange> id_ranges;
  bool has_valid_lengths = true;
};

void ComputeRangeSizes(PackTask& task) {
  const size_t key_count = task.id_ranges.size();
  int32_t sample_count = 0;
  for (size_t i = 0; i < task.batches.size(); ++i) {
    const std::span<int32_t> id_counts(task.id_counts + i * key_count, key_count);
    task.has_valid_lengths = CountIdsPerKey(task.batches[i], id_counts);
    if (!task.has_valid_lengths) return;
    sample_count += static_cast<int32_t>(task.batches[i].lengths.size() / key_count);
    const int32_t* const batch_keys = task.orders[i].batch_key_indices.data();
    for (size_t key = 0; key < key_count; ++key)
      task.id_ranges[key].end += id_counts[batch_keys[key]];
  }
  std::ranges::fill(task.length_ranges, OutputRange{.end = sample_count});
}

// Converts the sizes of the tasks' ranges to consecutive offsets, in key-major order.
void ScanRanges(std::span<PackTask> tasks, std::vector<OutputRange> PackTask::* ranges) {
  int32_t end = 0;
  for (size_t key = 0; key < (tasks.front().*ranges).size(); ++key) {
    for (PackTask& task : tasks) {
      OutputRange& range = (task.*ranges)[key];
      range = {.next = end, .end = end + range.end};
      end = range.end;
    }
  }
}

struct BatchLengths {
  const int32_t* lengths;
  const int32_t* batch_key_indices;
  size_t sample_count;
};

// kSampleCount is the sample count of every batch, or 0 for any sample counts. Copies of a constant
// size need no call or loop.
template <size_t kSampleCount>
void WriteBlockLengths(std::span<const BatchLengths> block, std::span<OutputRange> ranges,
                       int32_t* lengths) {
  for (size_t key = 0; key < ranges.size(); ++key) {
    int32_t* to = lengths + ranges[key].next;
    PrefetchForLaterWrite(to, 256);
    for (const BatchLengths& batch : block) {
      const size_t sample_count = kSampleCount > 0 ? kSampleCount : batch.sample_count;
      const int32_t* const from = batch.lengths + batch.batch_key_indices[key] * sample_count;
      if (sample_count == 1) {
        *to = *from;
      } else if (sample_count == 2) {
        std::memcpy(to, from, 2 * sizeof(int32_t));
      } else {
        std::copy_n(from, sample_count, to);
      }
      to += sample_count;
    }
    ranges[key].next = static_cast<int32_t>(to - lengths);
  }
}

// Transposes the lengths from [batch][key][sample] to [key][batch][sample]. A block of batches
// stays in the cache while each key's output is written contiguously.
void WriteLengths(PackTask& task, int32_t* lengths) {
  constexpr size_t kBatchesPerBlock = 16;
  const KeyOrder* order = task.orders;
  std::vector<BatchLengths> block;
  for (const auto batches : task.batches | std::views::chunk(kBatchesPerBlock)) {
    block.clear();
    for (const Batch& batch : batches) {
      block.push_back({.lengths = batch.lengths.data(),
                       .batch_key_indices = order++->batch_key_indices.data(),
                       .sample_count = batch.lengths.size() / task.length_ranges.size()});
    }
    const auto [min_count, max_count] =
        std::ranges::minmax(block | std::views::transform(&BatchLengths::sample_count));
    if (min_count == 1 && max_count == 1) {
      WriteBlockLengths<1>(block, task.length_ranges, lengths);
    } else if (min_count == 2 && max_count == 2) {
      WriteBlockLengths<2>(block, task.length_ranges, lengths);
    } else {
      WriteBlockLengths<0>(block, task.length_ranges, lengths);
    }
  }
}

// The packed batch is an input of the plan, so it has no per-id outputs.
void WriteRanges(PackTask& task, const Outputs& out) {
  const size_t key_count = task.id_ranges.size();
  std::vector<OutputRange> weight_ranges = task.id_ranges;
  std::vector<OutputRange> permuted_ranges(key_count);
  WriteLengths(task, out.lengths);
  for (size_t i = 0; i < task.batches.size(); ++i) {
    const Source source = MakeSource(task.batches[i], i);
    const KeyOrder& order = task.orders[i];
    const int32_t* id_counts = task.id_counts + i * key_count;
    const auto scatter_column = [&](Column from, std::span<OutputRange> ranges, MutableColumn to) {
      if (order.is_identity) return ScatterSegments(from, source.id_count, id_counts, ranges, to);
      for (size_t batch_key = 0; batch_key < key_count; ++batch_key) {
        OutputRange& range = ranges[order.key_indices[batch_key]];
        permuted_ranges[batch_key] = range;
        range.next += id_counts[batch_key];
      }
      ScatterSegments(from, source.id_count, id_counts, permuted_ranges, to);
    };
    scatter_column(source.ids, task.id_ranges, out.values);
    if (out.weights) scatter_column(source.weights, weight_ranges, out.weights);
  }
}

}  // namespace

std::shared_ptr<const Batch> PackTinyBatches(std::span<const Batch> batches,
                                             const ExecutionContext& context) {
  if (std::ssize(batches) < kMinBatchCount || batches.front().keys.empty()) return nullptr;
  const Batch& first = batches.front();
  const size_t key_count = first.keys.size();
  Extent extent;
  for (const Batch& batch : batches) {
    if (!IsFixedAndCompatible(batch, first)) return nullptr;
    extent.row_count += std::ssize(batch.lengths);
    extent.id_count += Size(batch.values);
  }
  const int64_t element_count = extent.row_count + extent.id_count;
  if (element_count > std::min({kMaxElementsPerChunk * std::ssize(batches) * std::ssize(first.keys),
                                kMaxElements, context.max_output_bytes / kMaxBytesPerElement})) {
    return nullptr;
  }

  const PhaseTimer timer(context, Phase::kMerge);
  KeyOrderMatcher matcher(first.keys);
  std::vector<KeyOrder> orders;
  orders.reserve(batches.size());
  for (const Batch& batch : batches) {
    const absl::StatusOr<KeyOrder> order = matcher.MatchKeys(batch.keys);
    if (!order.ok() || !HasSameUnsignedKeys(batch, *order, first)) return nullptr;
    orders.push_back(*order);
  }

  const Buffer<int32_t> id_counts(context.allocator, batches.size() * key_count);
  const size_t batches_per_task = std::max<size_t>(
      kMinBatchCount, batches.size() * context.threads.ComputeTaskSize(element_count) /
                          std::max<int64_t>(element_count, 1));
  std::vector<PackTask> tasks;
  for (size_t i = 0; i < batches.size(); i += batches_per_task) {
    tasks.push_back({.batches = batches.subspan(i, std::min(batches_per_task, batches.size() - i)),
                     .orders = orders.data() + i,
                     .id_counts = id_counts.data() + i * key_count,
                     .length_ranges = std::vector<OutputRange>(key_count),
                     .id_ranges = std::vector<OutputRange>(key_count)});
  }
  context.threads.Run(element_count, tasks.size(), [&](size_t i) { ComputeRangeSizes(tasks[i]); });
  if (!std::ranges::all_of(tasks, &PackTask::has_valid_lengths)) return nullptr;
  ScanRanges(tasks, &PackTask::length_ranges);
  ScanRanges(tasks, &PackTask::id_ranges);

  Result packed{.batch = {.keys = first.keys,
                          .id_type = first.id_type,
                          .unsigned_keys = first.unsigned_keys}};
  const OutputFormat format{.allocator = context.allocator,
                            .wide = ToColumn(first.values).wide(),
                            .weighted = first.weights.has_value()};
  Outputs out{.lengths = AllocateLengths(format, extent.row_count, packed)};
  AllocateIds(format, extent.id_count, packed, out);
  context.threads.Run(element_count, tasks.size(), [&](size_t i) { WriteRanges(tasks[i], out); });
  return std::make_shared<const Batch>(std::move(packed.batch));
}

void RecordPackedOrigin(std::span<const Batch> batches, RowMap& map, Allocator& allocator) {
  std::vector<int64_t> row_counts;
  row_counts.reserve(batches.size());
  for (const Batch& batch : batches)
    row_counts.push_back(std::ssize(batch.lengths) / std::ssize(map.keys));
  RecordInputRowCounts(row_counts, map, allocator);
}

}  // namespace sparseprep
