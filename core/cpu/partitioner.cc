#include "core/cpu/partitioner.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "core/base/thread_pool.h"
#include "core/cpu/passes.h"
#include "core/simd/count.h"
#include "core/simd/hash.h"

namespace sparseprep {
namespace {

class Partitioner {
 public:
  Partitioner(std::span<const KeyOutput> key_outputs, const PartitionOptions& options,
              const ExecutionContext& context)
      : options_(options), context_(context), element_count_(EstimateWork(key_outputs)) {
    MakeJobs(SplitIntoTasks(key_outputs, context.threads.ComputeTaskSize(element_count_)));
    AllocateHashedIds();
  }

  const KeyOutput* Run(const OutputFormat& format, bool narrow_lengths, Result& result) {
    Allocator& allocator = context_.allocator;
    result.shards.resize(options_.shard_count);
    const int64_t row_count = ScanCounts(&PassJob::first_rows, &Shard::rows, result.shards);
    MutableLengthColumn lengths;
    if (narrow_lengths && AreAllLengthsNarrow()) {
      Buffer<uint8_t> buffer(format.allocator, row_count);
      lengths = buffer.data();
      result.narrow_lengths = std::move(buffer).Finish();
    } else {
      lengths = AllocateLengths(format, row_count, result);
    }
    if (std::ranges::any_of(jobs_, &PassJob::NeedsCountPass)) {
      const KeyOutput* rejected = RunJobs([&](PassJob& job) {
        return !job.NeedsCountPass() || RunCountPass(job, options_, lengths, allocator);
      });
      if (rejected != nullptr) return rejected;
    }

    const int64_t id_count = ScanCounts(&PassJob::cursors, &Shard::ids, result.shards);
    for (size_t i = 1; i < jobs_.size(); ++i) {
      jobs_[i].kept_id_offset = jobs_[i - 1].kept_id_offset + jobs_[i - 1].kept_id_count;
    }
    Outputs out;
    AllocateIds(format, id_count, result, out);
    const KeyOutput* rejected =
        RunJobs([&](PassJob& job) { return RunWritePass(job, options_, lengths, out, allocator); });
    for (const PassJob& job : jobs_) {
      (job.plan().DropsIds() ? result.health.ids_dropped : result.health.ids_zeroed) +=
          job.out_of_bounds_count;
    }
    return rejected;
  }

 private:
  void MakeJobs(const std::vector<Task>& tasks) {
    int64_t counter_count = 0;
    int64_t shard_index_count = 0;
    for (const Task& task : tasks) {
      counter_count += 2 * std::ssize(task.key_output->shards);
      if (task.key_output->plan->shard_rule)
        shard_index_count += task.id_count + kShardIndexPadding;
    }
    const bool wide = options_.shard_count > 256;
    counters_ = Buffer<int32_t>(context_.allocator, counter_count);
    if (shard_index_count > 0) {
      shard_indices_ = Buffer<uint8_t>(context_.allocator, shard_index_count << wide);
    }

    int32_t* next_counter = counters_.data();
    MutableShardColumn shards(shard_indices_.data(), wide);
    jobs_.reserve(tasks.size());
    for (const Task& task : tasks) {
      const size_t count = task.key_output->shards.size();
      const PassJob& job =
          jobs_.emplace_back(task, std::span(next_counter, count),
                             std::span(next_counter + count, count), shards, task.id_count);
      std::ranges::fill(job.first_rows, job.row_count);
      std::ranges::fill(job.cursors, job.NeedsCountPass() ? 0 : job.id_count);
      next_counter += 2 * count;
      if (job.plan().shard_rule) shards += job.id_count + kShardIndexPadding;
    }
  }

  void AllocateHashedIds() {
    // In 64-bit words, so that every job's ids are aligned.
    const auto count_words = [](const PassJob& job) -> int64_t {
      if (!job.plan().shard_rule || job.plan().hashes.empty()) return 0;
      return HasWideResults(job.plan().hashes.back()) ? job.id_count : (job.id_count + 1) / 2;
    };
    int64_t word_count = 0;
    for (const PassJob& job : jobs_) word_count += count_words(job);
    if (word_count == 0) return;
    hashed_ids_ = Buffer<int64_t>(context_.allocator, word_count);
    int64_t* next = hashed_ids_.data();
    for (PassJob& job : jobs_) {
      if (count_words(job) == 0) continue;
      job.hashed_ids = {next, HasWideResults(job.plan().hashes.back())};
      next += count_words(job);
    }
  }

  // This precedes the allocation of the lengths, because a result's allocator may be unable to
  // reuse a released block.
  bool AreAllLengthsNarrow() {
    std::atomic<bool> narrow = true;
    RunJobs([&](PassJob& job) {
      if (narrow && !HasNarrowLengths(job, options_, context_.allocator)) narrow = false;
      return true;
    });
    return narrow;
  }

  // Replaces each job's count on each shard with its exclusive prefix sum, in shard-major order.
  // Stores each shard's sum in its `total` member, and returns the sum over all shards.
  int64_t ScanCounts(std::span<int32_t> PassJob::* counts, int64_t Shard::* total,
                     std::span<Shard> shards) {
    std::vector<int32_t> next(shards.size());
    for (const PassJob& job : jobs_) {
      for (size_t i = 0; i < job.key_output->shards.size(); ++i) {
        next[job.key_output->shards[i]] += (job.*counts)[i];
      }
    }
    int32_t sum = 0;
    for (size_t shard = 0; shard < shards.size(); ++shard) {
      shards[shard].*total = next[shard];
      sum += std::exchange(next[shard], sum);
    }
    for (const PassJob& job : jobs_) {
      for (size_t i = 0; i < job.key_output->shards.size(); ++i) {
        int32_t& output_offset = next[job.key_output->shards[i]];
        output_offset += std::exchange((job.*counts)[i], output_offset);
      }
    }
    return sum;
  }

  template <class Pass>
  const KeyOutput* RunJobs(const Pass& pass) {
    context_.threads.Run(element_count_, jobs_.size(), [&](size_t i) {
      context_.ThrowIfCancelled();
      jobs_[i].failed = !pass(jobs_[i]);
    });
    const auto failed = std::ranges::find_if(jobs_, &PassJob::failed);
    return failed == jobs_.end() ? nullptr : failed->key_output;
  }

  const PartitionOptions& options_;
  const ExecutionContext& context_;
  const int64_t element_count_;
  std::vector<PassJob> jobs_;
  Buffer<int32_t> counters_;
  Buffer<uint8_t> shard_indices_;
  Buffer<int64_t> hashed_ids_;
};

}  // namespace

const KeyOutput* PartitionIds(std::span<const KeyOutput> key_outputs,
                              const PartitionOptions& options, const OutputFormat& format,
                              const ExecutionContext& context, Result& result,
                              bool narrow_lengths) {
  return Partitioner(key_outputs, options, context).Run(format, narrow_lengths, result);
}

const KeyOutput* PartitionPhysicalIds(std::span<const KeyOutput> key_outputs,
                                      const PartitionOptions& options,
                                      const ExecutionContext& context, Result& result) {
  std::vector<std::vector<RowChunk>> chunks;
  std::vector<KeyOutput> physical(std::from_range, key_outputs);
  for (KeyOutput& key_output : physical) {
    key_output.chunks = chunks.emplace_back(CopyUnexpandedChunks(key_output.chunks));
    key_output.extent = ComputeLogicalExtent(key_output.chunks);
  }
  const bool wide = options.id_type == IdType::kInt64 && !IdsFitInt32(physical, options.wide_input);
  const OutputFormat format{
      .allocator = context.allocator, .wide = wide, .weighted = options.weighted};
  const KeyOutput* rejected = PartitionIds(physical, options, format, context, result);
  return rejected == nullptr ? nullptr : &key_outputs[rejected - physical.data()];
}

}  // namespace sparseprep
