#include "core/cuda/partitioner.h"

#include <utility>
#include <vector>

#include "core/cuda/partition_job.h"
#include "core/cuda/session.h"
#include "core/simd/copy.h"

namespace sparseprep::cuda {
namespace {

// Allocates the outputs on the device. Only `values` can need 64 bits.
Outputs AllocateOutputs(const PartitionJob& job, const OutputFormat& format, bool wide_ids,
                        Session& session) {
  const auto allocate_column = [&](bool requested, bool wide = false) -> MutableColumn {
    if (!requested) return {};
    return {session.Allocate<int32_t>(int64_t{job.rows.id_count} << wide), wide};
  };
  const bool writes_rows = format.shared_batch == nullptr;
  Outputs out{.lengths = writes_rows ? session.Allocate<int32_t>(job.length_count) : nullptr,
              .values = allocate_column(!format.SharesIds(), wide_ids),
              .weights = allocate_column(writes_rows && format.weighted)};
  for (size_t i = 0; i < kPerIdOutputCount; ++i) {
    out.*kPerIdOutputColumns[i] = allocate_column(format.per_id_outputs[i]);
  }
  return out;
}

// A column that is 32-bit on the device, and the 64-bit tensor of the result that it must fill.
using PendingWidening = std::pair<Buffer<int32_t>, MutableColumn>;

// Allocates the tensors of `result` for `id_count` ids, and schedules their downloads.
std::vector<PendingWidening> ScheduleDownloads(const PartitionJob& job, int64_t id_count,
                                               const OutputFormat& format, Session& session,
                                               Result& result) {
  Outputs host{.lengths = AllocateLengths(format, job.length_count, result)};
  AllocateIds(format, id_count, result, host);
  if (host.lengths != nullptr) session.Download(job.out.lengths, job.length_count, host.lengths);
  std::vector<PendingWidening> to_widen;
  const auto download_column = [&](MutableColumn Outputs::* column) {
    const MutableColumn from = job.out.*column;
    MutableColumn to = host.*column;
    if (!to) return;
    if (to.wide() != from.wide()) {
      to = to_widen.emplace_back(Buffer<int32_t>(session.allocator(), id_count), to).first.data();
    }
    from.Visit([&]<class T>(T* typed) {
      session.Download(typed, id_count, static_cast<T*>(to.address()));
    });
  };
  download_column(&Outputs::values);
  download_column(&Outputs::weights);
  for (const auto column : kPerIdOutputColumns) download_column(column);
  return to_widen;
}

// Runs `job`, whose outputs are allocated, and fills `result`. Returns the index of the first key
// that rejects an id, or KernelStatus::kNoKey.
int32_t RunPartitionJob(const PartitionJob& job, const OutputFormat& format, Session& session,
                        Result& result) {
  KernelStatus status{};
  const Buffer<int32_t> shard_ends(session.allocator(),
                                   job.method == PartitionMethod::kGather ? 0 : job.shard_count);
  session.Download(job.status, 1, &status);
  session.Download(job.shard_ends, std::ssize(shard_ends), shard_ends.data());
  // If the id count is known, the request waits for the device only once. The exception is a result
  // in other memory than the session's: it is not pinned, so a copy to it would wait for the
  // kernels inside CUDA, and a run that falls back to the CPU could not reuse it.
  const bool waits_once = !job.may_drop_ids && &format.allocator == &session.allocator();
  int64_t id_count = job.rows.id_count;
  std::vector<PendingWidening> to_widen;
  if (waits_once) to_widen = ScheduleDownloads(job, id_count, format, session, result);
  session.Launch(job);
  session.Finish();
  if (status.first_rejected_key != KernelStatus::kNoKey) return status.first_rejected_key;

  for (size_t shard = 0; shard < shard_ends.size(); ++shard) {
    result.shards[shard].ids = int64_t{shard_ends[shard]} - (shard > 0 ? shard_ends[shard - 1] : 0);
    CheckDeviceOutput(result.shards[shard].ids >= 0 && shard_ends[shard] <= id_count);
  }
  result.health.ids_zeroed += status.ids_zeroed;
  if (job.may_drop_ids) {
    result.health.ids_dropped += id_count - shard_ends.span().back();
    id_count = shard_ends.span().back();
  }
  CheckDeviceOutput(shard_ends.size() == 0 || shard_ends.span().back() == id_count);
  if (!waits_once) {
    to_widen = ScheduleDownloads(job, id_count, format, session, result);
    session.Finish();
  }
  for (const auto& [narrow, wide] : to_widen) Convert(narrow.data(), id_count, wide);
  return KernelStatus::kNoKey;
}

}  // namespace

const KeyOutput* PartitionIds(std::span<const KeyOutput> key_outputs,
                              const PartitionOptions& options, const OutputFormat& format,
                              Session& session, Result& result) {
  result.shards.resize(options.shard_count);
  const bool writes_weights = format.weighted && format.shared_batch == nullptr;
  auto [job, has_wide_ids] = StagePartitionJob(key_outputs, /*keep_masks=*/{}, options.id_type,
                                               writes_weights, result.shards, session);
  job.out =
      AllocateOutputs(job, format, format.wide && !IdsFitInt32(key_outputs, has_wide_ids), session);
  const int32_t rejected_key = RunPartitionJob(job, format, session, result);
  if (rejected_key == KernelStatus::kNoKey) return nullptr;
  CheckDeviceOutput(rejected_key >= 0 && rejected_key < std::ssize(key_outputs));
  return &key_outputs[rejected_key];
}

Outputs CompressIds(std::span<const KeyOutput> key_outputs,
                    std::span<const uint8_t* const> keep_masks, bool weighted, Session& session,
                    Result& result) {
  result.shards.resize(1);
  auto [job, has_wide_ids] =
      StagePartitionJob(key_outputs, keep_masks, IdType::kInt64, weighted, result.shards, session);
  const OutputFormat format{
      .allocator = session.allocator(), .wide = has_wide_ids, .weighted = weighted};
  job.out = AllocateOutputs(job, format, has_wide_ids, session);
  CheckDeviceOutput(RunPartitionJob(job, format, session, result) == KernelStatus::kNoKey);
  return job.out;
}

}  // namespace sparseprep::cuda
