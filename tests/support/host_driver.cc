#include "tests/support/host_driver.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "tests/support/host_kernels.h"

namespace sparseprep::test {
namespace {

using cuda::DeviceError;
using cuda::Elapsed;
using cuda::Transfer;

// Tracks which addresses are device memory. On the host every pointer can be dereferenced, so host
// pointers in a job must be detected explicitly.
class AddressSpace {
 public:
  void Add(const void* block, size_t bytes) { ends_[ToAddress(block)] = ToAddress(block) + bytes; }
  void Remove(const void* block) { ends_.erase(ToAddress(block)); }

  bool Contains(const void* address, size_t bytes = 0) const {
    const auto next_block = ends_.upper_bound(ToAddress(address));
    return next_block != ends_.begin() &&
           ToAddress(address) + bytes <= std::prev(next_block)->second;
  }

  template <class... Pointee>
  void Check(const Pointee*... pointers) const {
    if (((pointers == nullptr || Contains(pointers)) && ...)) return;
    throw DeviceError(DeviceError::Kind::kFault, "a job points into host memory");
  }

  void Check(const RowChunk& chunk) const {
    Check(chunk.source, chunk.lengths, chunk.starts, chunk.inverse);
    if (chunk.source != nullptr) {
      Check(chunk.source->ids.address(), chunk.source->weights.address());
    }
  }

  void Check(const cuda::ChunkList& rows) const {
    Check(rows.chunks, rows.keys, rows.first_rows, rows.first_ids);
    for (int32_t index = 0; index < rows.chunk_count; ++index) Check(rows.chunks[index]);
  }

  void Check(const cuda::PartitionJob& job) const {
    Check(job.rows);
    Check(job.keys, job.status, job.shard_ends, job.out.lengths, job.out.values.address(),
          job.out.weights.address(), job.out.positions.address(), job.out.permutation.address(),
          job.tiling.first_tiles, job.tiling.counter_ends);
    for (int32_t index = 0; index < job.rows.chunk_count; ++index) {
      const cuda::KeyRules& key = job.keys[job.rows.keys[index]];
      Check(key.bounds, key.hashes, key.table, key.block, key.boundaries, key.modulo,
            key.destinations, key.keep_mask);
      if (key.boundaries != nullptr) Check(key.boundaries->boundaries);
      for (int32_t i = 0; i < key.hash_count; ++i) Check(key.hashes[i].mix, key.hashes[i].modulo);
    }
  }

  void Check(const cuda::MaskJob& job) const {
    Check(job.rows);
    Check(job.keys, job.dropped_ids, job.masks, job.drops_ids);
    for (int32_t i = 0; i < job.rows.chunk_count; ++i) Check(job.keys[job.rows.keys[i]].bounds);
  }

  void Check(const cuda::EncodeJob& job) const {
    Check(job.rows);
    Check(job.codes, job.first_indices, job.distinct_ends);
  }

  void Check(const cuda::MatchJob& job) const {
    Check(job.rows);
    Check(job.first_equal, job.collided);
  }

  void Check(const cuda::TupleJob& job) const {
    Check(job.rows);
    Check(job.members, job.first_equal, job.tuples);
    for (int32_t i = 0; i < job.rows.id_count / job.sample_count; ++i) Check(job.members[i].chunk);
  }

 private:
  static uintptr_t ToAddress(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

  std::map<uintptr_t, uintptr_t> ends_;
};

class HostStream final : public cuda::DeviceStream {
 public:
  explicit HostStream(HostDriver& driver) : driver_(driver) {}

  std::shared_ptr<void> Allocate(size_t bytes) override {
    driver_.before_call();
    const std::shared_ptr<void> block = driver_.memory.Allocate(bytes);
    addresses_.Add(block.get(), bytes);
    return {block.get(), [this, block](void*) { released_.push_back(block); }};
  }

  void Upload(std::span<const Transfer> transfers) override {
    Copy(&Elapsed::to_device, transfers);
  }

  void Download(std::span<const Transfer> transfers) override {
    Copy(&Elapsed::from_device, transfers);
  }

  void Launch(const cuda::Job& job) override {
    Defer(&Elapsed::kernels, [this, job_copy = job]() mutable {
      driver_.before_job(job_copy);
      std::visit([&](const auto& typed_job) { addresses_.Check(typed_job); }, job_copy);
      RunKernelsOnHost(job_copy, driver_.memory, driver_.skip_barrier);
      driver_.after_job(job_copy);
    });
  }

  Elapsed Finish() override {
    const std::vector<std::shared_ptr<void>> released = std::exchange(released_, {});
    driver_.wait_count += deferred_.empty() ? 0 : 1;
    Elapsed elapsed;
    for (const auto& [field, work] : std::exchange(deferred_, {})) {
      const auto start = std::chrono::steady_clock::now();
      work();
      elapsed.*field += std::chrono::steady_clock::now() - start;
    }
    for (const std::shared_ptr<void>& block : released) addresses_.Remove(block.get());
    driver_.before_call();
    return elapsed;
  }

 private:
  using ElapsedField = std::chrono::nanoseconds Elapsed::*;

  void Defer(ElapsedField field, std::function<void()> work) {
    driver_.before_call();
    deferred_.emplace_back(field, std::move(work));
  }

  void Copy(ElapsedField field, std::span<const Transfer> transfers) {
    const bool is_upload = field == &Elapsed::to_device;
    for (const Transfer& copy : transfers) {
      if (!addresses_.Contains(is_upload ? copy.to : copy.from, copy.bytes) ||
          addresses_.Contains(is_upload ? copy.from : copy.to, 1)) {
        throw DeviceError(DeviceError::Kind::kFault,
                          "a transfer is not between host memory and device memory");
      }
      driver_.before_transfer(is_upload ? copy.from : copy.to, copy.bytes);
      Defer(field, [copy] { std::memcpy(copy.to, copy.from, copy.bytes); });
    }
  }

  HostDriver& driver_;
  AddressSpace addresses_;
  std::vector<std::pair<ElapsedField, std::function<void()>>> deferred_;
  std::vector<std::shared_ptr<void>> released_;
};

}  // namespace

std::unique_ptr<cuda::DeviceStream> HostDriver::CreateStream() {
  before_call();
  ++streams_created;
  return std::make_unique<HostStream>(*this);
}

absl::Status HostDriver::TryPin(void* /*block*/, size_t /*bytes*/) noexcept {
  ++pinned_blocks;
  return pin_status;
}

void HostDriver::Unpin(void* /*block*/) noexcept { --pinned_blocks; }

}  // namespace sparseprep::test
