// A stable radix partition by hash puts equal ids in one bucket, in input order. Each bucket is
// dictionary-encoded separately. The entries of those dictionaries are then ranked by their first
// occurrence in the input, and an entry's rank is its code.
#include "core/cpu/encode_by_bucket.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <utility>
#include <vector>

#include "core/base/prefetch.h"
#include "core/base/thread_pool.h"
#include "core/cpu/dictionary_encode.h"
#include "core/cpu/id_table.h"
#include "core/rows/gather.h"
#include "core/simd/scatter.h"
#include "core/simd/tile.h"

namespace sparseprep {
namespace {

constexpr int kBucketBitCount = 8;
constexpr size_t kBucketCount = size_t{1} << kBucketBitCount;
// A smaller task would spend most of its time on its per-bucket counters.
constexpr int64_t kMinTaskSize = 16 * kTileSize;

// One value for each bucket.
using PerBucket = std::array<int32_t, kBucketCount>;

class BucketEncoder {
 public:
  BucketEncoder(Column ids, int32_t count, int32_t* codes, int32_t* first_indices,
                const ExecutionContext& context)
      : ids_(ids),
        count_(count),
        codes_(codes),
        first_indices_(first_indices),
        context_(context),
        task_size_(std::max(context.threads.ComputeTaskSize(count), kMinTaskSize)),
        task_count_((count + task_size_ - 1) / task_size_),
        offsets_(task_count_ + 1),
        first_ranks_(task_count_ + 1) {}

  int32_t Run() {
    const int32_t distinct_count = EncodeBuckets(PartitionByBucket());
    const Buffer<int32_t> ranks(context_.allocator, count_);
    RunTasks([&](size_t task, int64_t begin, int64_t end) {
      RankEntries(begin, end, first_ranks_[task], ranks.data());
    });
    RunTasks([&](size_t /*task*/, int64_t begin, int64_t end) {
      Gather(ranks.data(), std::span(codes_ + begin, codes_ + end), codes_ + begin);
    });
    return distinct_count;
  }

 private:
  void RunTasks(absl::FunctionRef<void(size_t task, int64_t begin, int64_t end)> run_task) const {
    context_.threads.Run(count_, task_count_, [&](size_t task) {
      context_.ThrowIfCancelled();
      const int64_t begin = task * task_size_;
      run_task(task, begin, std::min<int64_t>(begin + task_size_, count_));
    });
  }

  // Returns the ids in bucket order, and writes the index of each id in that order to `codes_`.
  Buffer<int32_t> PartitionByBucket() {
    // The stored buckets keep the scatter in bounds if a client changes the ids between the passes.
    const Buffer<uint8_t> buckets(context_.allocator, count_);
    RunTasks([&](size_t task, int64_t begin, int64_t end) {
      offsets_[task] = AssignBuckets(begin, end, buckets.data());
    });
    int32_t sum = 0;
    for (size_t bucket = 0; bucket < kBucketCount; ++bucket) {
      for (PerBucket& offsets : offsets_) sum += std::exchange(offsets[bucket], sum);
    }

    Buffer<int32_t> partitioned(context_.allocator, static_cast<size_t>(count_) << ids_.wide());
    RunTasks([&](size_t task, int64_t begin, int64_t end) {
      PerBucket cursors = offsets_[task];
      ScatterToShards({.ids = ids_ + begin, .shards = buckets.data() + begin, .count = end - begin},
                      cursors, codes_ + begin, {partitioned.data(), ids_.wide()});
    });
    return partitioned;
  }

  // Returns the id count of each bucket.
  PerBucket AssignBuckets(int64_t begin, int64_t end, uint8_t* buckets) const {
    PerBucket counts{};
    ids_.Visit([=, &counts, hash = SeededIdHash()](const auto* ids) {
#pragma GCC unroll 4
      for (int64_t i = begin; i < end; ++i) {
        PrefetchAhead(ids + i, 1);
        const auto bucket = static_cast<uint8_t>(hash(ids[i]) >> (32 - kBucketBitCount));
        buckets[i] = bucket;
        ++counts[bucket];
      }
    });
    return counts;
  }

  // Fills `entries_` and `first_ranks_`, and returns the number of distinct ids.
  int32_t EncodeBuckets(const Buffer<int32_t>& partitioned) {
    entries_ = Buffer<int32_t>(context_.allocator, count_);
    context_.threads.Run(count_, kBucketCount, [&](size_t bucket) {
      context_.ThrowIfCancelled();
      EncodeBucket(bucket, {partitioned.data(), ids_.wide()});
    });
    std::exclusive_scan(first_ranks_.begin(), first_ranks_.end(), first_ranks_.begin(), 0);
    return first_ranks_.back();
  }

  void EncodeBucket(size_t bucket, Column partitioned) {
    const int32_t offset = offsets_.front()[bucket];
    const int32_t count = offsets_.back()[bucket] - offset;
    if (count == 0) return;
    int32_t* const entries = entries_.data() + offset;
    const Buffer<int32_t> buffer(context_.allocator, count);
    const std::span<const int32_t> first_indices = buffer.span().first(
        DictionaryEncode(partitioned + offset, count, entries, buffer.data(), context_.allocator));
    for (int32_t i = 0; i < count; ++i) entries[i] += offset;
    for (const int32_t i : first_indices) entries[i] |= kFirstOccurrenceBit;

    auto task_begin = first_indices.begin();
    for (size_t task = 0; task < task_count_; ++task) {
      const auto task_end =
          std::lower_bound(task_begin, first_indices.end(), offsets_[task + 1][bucket] - offset);
      std::atomic_ref(first_ranks_[task]) += static_cast<int32_t>(task_end - task_begin);
      task_begin = task_end;
    }
  }

  // Replaces each element of `codes_` with its entry, and ranks the entries that first occur here.
  void RankEntries(int64_t begin, int64_t end, int32_t next_rank, int32_t* ranks) const {
    const int32_t* const entries = entries_.data();
    int32_t* const codes = codes_;
    int32_t tile_first_indices[kTileSize];
    for (; begin < end; begin += kTileSize) {
      const int64_t tile_end = std::min(begin + kTileSize, end);
      size_t new_count = 0;
#pragma GCC unroll 4
      for (int64_t i = begin; i < tile_end; ++i) {
        // The hardware prefetcher cannot follow a stream for each bucket.
        __builtin_prefetch(OffsetAddress(entries + codes[i], 64));
        const int32_t entry = entries[codes[i]];
        codes[i] = entry & ~kFirstOccurrenceBit;
        tile_first_indices[new_count] = static_cast<int32_t>(i);
        new_count += (entry & kFirstOccurrenceBit) != 0;
      }
      for (const int32_t i : std::span(tile_first_indices, new_count)) {
        PrefetchForWrite<64>(ranks + codes[i]);
        first_indices_[next_rank] = i;
        ranks[codes[i]] = next_rank++;
      }
    }
  }

  static constexpr int32_t kFirstOccurrenceBit = INT32_MIN;

  const Column ids_;
  const int32_t count_;
  int32_t* const codes_;
  int32_t* const first_indices_;
  const ExecutionContext& context_;
  const int64_t task_size_;
  const size_t task_count_;
  // For each task, the offsets of its ids in bucket order. The last element has the buckets' ends.
  std::vector<PerBucket> offsets_;
  // For each task, the number of distinct ids in the tasks before it; then the total.
  std::vector<int32_t> first_ranks_;
  // For each id in bucket order, its bucket's offset plus its index in the bucket's dictionary.
  Buffer<int32_t> entries_;
};

}  // namespace

int32_t EncodeByBucket(Column ids, int32_t count, int32_t* codes, int32_t* first_indices,
                       const ExecutionContext& context) {
  return BucketEncoder(ids, count, codes, first_indices, context).Run();
}

}  // namespace sparseprep
