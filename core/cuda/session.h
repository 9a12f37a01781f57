// The GPU state of one Engine::Run call. Each step stages its inputs, launches a job, and downloads
// the outputs:
//
//   const int32_t* lengths = session.Stage(host_lengths);
//   int32_t* sums = session.Allocate<int32_t>(count);
//   session.Download(sums, count, host_sums);
//   session.Launch(SomeJob{lengths, sums});
//   session.Finish();
//
// Nothing between Launch and Finish may throw, because unwinding would free the uploads' sources.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/column.h"
#include "core/base/execution_context.h"
#include "core/cuda/driver.h"
#include "core/cuda/stream_pool.h"
#include "sparseprep/device.h"

namespace sparseprep::cuda {

// Device memory is freed when the session is destroyed. When a method throws, no operation is still
// running, so the caller may free the buffers of pending transfers.
class Session {
 public:
  Session(StreamPool& stream_pool, const ExecutionContext& context, DeviceReport& report);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  template <class T>
  T* Allocate(int64_t count) {
    return static_cast<T*>(AllocateBytes(count * sizeof(T)));
  }

  // Copies `items` to a staging buffer, and returns the device address that they will have. The
  // next Launch uploads all staged items together.
  template <class T>
  T* Stage(const T* items, size_t count = 1) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= kStagedAlignment);
    const StagedRange staged = ReserveStaging(count * sizeof(T));
    if (count > 0) std::memcpy(staged.host, items, count * sizeof(T));
    return static_cast<T*>(staged.device);
  }
  template <class T>
  T* Stage(const std::vector<T>& items) {
    return Stage(items.data(), items.size());
  }

  // Like Stage, for ids or weights, which must outlive the next Finish. They are uploaded as 32-bit
  // values if they fit.
  Column UploadTemporaryColumn(Column values, int64_t count);
  // The same for a column that lives until the end of the run, which is uploaded only once.
  Column UploadColumn(Column values, int64_t count);
  // Makes UploadColumn return `device_copy` for `values`.
  void RecordDeviceCopy(Column values, int64_t count, Column device_copy) {
    uploaded_columns_[{values.address(), values.wide(), count}] = device_copy;
  }

  // Uploads the staged data, then starts the job.
  void Launch(const Job& job);

  // Schedules a copy of `count` items to the host, which the next Finish performs.
  template <class T>
  void Download(const T* from, int64_t count, T* to) {
    if (count > 0) downloads_.push_back({.from = from, .to = to, .bytes = count * sizeof(T)});
  }

  void Finish();

  // Allocates host memory that the device can transfer quickly.
  Allocator& allocator() const { return allocator_; }

 private:
  static constexpr size_t kStagedAlignment = 16;

  struct StagedRange {
    void* host;
    void* device;
  };

  static size_t AlignUp(size_t bytes) {
    return (bytes + kStagedAlignment - 1) / kStagedAlignment * kStagedAlignment;
  }

  void* AllocateBytes(size_t bytes);
  StagedRange ReserveStaging(size_t bytes);
  // Redirects small downloads to staging buffers, and returns the host copies that complete them.
  std::vector<Transfer> RedirectSmallDownloads();

  template <class Call>
  auto SynchronizeOnFailure(const Call& call);

  StreamPool& stream_pool_;
  Allocator& allocator_;
  Timings* const timings_;
  DeviceReport& report_;
  std::unique_ptr<DeviceStream> stream_;

  std::vector<std::shared_ptr<void>> device_memory_;
  absl::flat_hash_map<std::tuple<const void*, bool, int64_t>, Column> uploaded_columns_;

  // Host blocks that are being filled or transferred, and the free bytes in the last one.
  std::vector<Buffer<char>> staging_;
  size_t staging_free_bytes_ = 0;
  // The filled part of each block that has not been uploaded yet.
  std::vector<Transfer> staged_;
  // Uploads that read their source directly, without staging.
  std::vector<Transfer> uploads_;
  std::vector<Transfer> downloads_;
};

}  // namespace sparseprep::cuda
