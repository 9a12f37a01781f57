#include "core/cuda/session.h"

#include <algorithm>

#include "core/simd/copy.h"
#include "core/simd/tile.h"

namespace sparseprep::cuda {
namespace {

// A transfer has a fixed cost of a few microseconds, about that of copying this many bytes on the
// host. Smaller data is staged.
constexpr size_t kMinDirectTransferBytes = size_t{64} << 10;
constexpr size_t kStagingBlockBytes = size_t{1} << 20;

int64_t SumTransferBytes(std::span<const Transfer> transfers) {
  int64_t bytes = 0;
  for (const Transfer& transfer : transfers) bytes += transfer.bytes;
  return bytes;
}

// Converts `ids` to 32 bits. Returns false at the first tile that has an id outside [0, 2^31).
bool TryNarrow(Column ids, int64_t count, int32_t* to) {
  for (int64_t first = 0; first < count; first += kTileSize) {
    const int64_t size = std::min(kTileSize, count - first);
    if (!AreAllBelow(ids + first, size, int64_t{1} << 31)) return false;
    Convert(ids + first, size, to + first);
  }
  return true;
}

}  // namespace

Session::Session(StreamPool& stream_pool, const ExecutionContext& context, DeviceReport& report)
    : stream_pool_(stream_pool),
      allocator_(context.allocator),
      timings_(context.timings),
      report_(report),
      stream_(stream_pool.Acquire()) {}

Session::~Session() {
  try {
    device_memory_.clear();
    stream_->Finish();
    stream_pool_.Release(std::move(stream_));
  } catch (const DeviceError& error) {
    stream_pool_.RecordError(error).IgnoreError();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the stream is not reused.
  }
}

template <class Call>
auto Session::SynchronizeOnFailure(const Call& call) {
  try {
    return call();
  } catch (...) {
    stream_->Finish();
    throw;
  }
}

void* Session::AllocateBytes(size_t bytes) {
  return SynchronizeOnFailure(
      [&] { return device_memory_.emplace_back(stream_->Allocate(bytes)).get(); });
}

Session::StagedRange Session::ReserveStaging(size_t bytes) {
  bytes = AlignUp(bytes);
  if (staged_.empty() || bytes > staging_free_bytes_) {
    staging_free_bytes_ = std::max(bytes, kStagingBlockBytes);
    const char* block = staging_.emplace_back(allocator_, staging_free_bytes_).data();
    staged_.push_back({.from = block, .to = AllocateBytes(staging_free_bytes_), .bytes = 0});
  }
  Transfer& block = staged_.back();
  const size_t offset = std::exchange(block.bytes, block.bytes + bytes);
  staging_free_bytes_ -= bytes;
  return {.host = staging_.back().data() + offset, .device = static_cast<char*>(block.to) + offset};
}

Column Session::UploadColumn(Column values, int64_t count) {
  if (count == 0) return {};
  const auto [entry, is_new] =
      uploaded_columns_.try_emplace({values.address(), values.wide(), count});
  if (is_new) entry->second = UploadTemporaryColumn(values, count);
  return entry->second;
}

Column Session::UploadTemporaryColumn(Column values, int64_t count) {
  if (values.wide() && AreAllBelow(values, std::min(count, kTileSize), int64_t{1} << 31)) {
    const StagedRange staged = ReserveStaging(count * sizeof(int32_t));
    if (TryNarrow(values, count, static_cast<int32_t*>(staged.host))) return {staged.device, false};
    staged_.back().bytes -= AlignUp(count * sizeof(int32_t));
  }
  const size_t bytes = count << (values.wide() ? 3 : 2);
  if (bytes < kMinDirectTransferBytes) {
    return {Stage(static_cast<const char*>(values.address()), bytes), values.wide()};
  }
  uploads_.push_back({.from = values.address(), .to = AllocateBytes(bytes), .bytes = bytes});
  return {uploads_.back().to, values.wide()};
}

void Session::Launch(const Job& job) {
  uploads_.append_range(staged_);
  staged_.clear();
  report_.bytes_to_device += SumTransferBytes(uploads_);
  SynchronizeOnFailure([&] {
    if (!uploads_.empty()) stream_->Upload(std::exchange(uploads_, {}));
    stream_->Launch(job);
  });
}

// A copy to unpinned memory waits for the stream's kernels inside CUDA, and blocks every other
// thread's CUDA calls meanwhile. Small destinations are never pinned.
std::vector<Transfer> Session::RedirectSmallDownloads() {
  std::vector<Transfer> host_copies;
  for (Transfer& download : downloads_) {
    if (download.bytes >= kMinDirectTransferBytes) continue;
    char* staging_buffer = staging_.emplace_back(allocator_, kMinDirectTransferBytes).data();
    host_copies.push_back(
        {staging_buffer, std::exchange(download.to, staging_buffer), download.bytes});
  }
  return host_copies;
}

void Session::Finish() {
  report_.bytes_from_device += SumTransferBytes(downloads_);
  std::vector<Transfer> host_copies;
  SynchronizeOnFailure([&] {
    host_copies = RedirectSmallDownloads();
    if (!downloads_.empty()) stream_->Download(std::exchange(downloads_, {}));
  });
  const Elapsed elapsed = stream_->Finish();
  for (const Transfer& copy : host_copies) std::memcpy(copy.to, copy.from, copy.bytes);
  staging_.clear();
  report_.in_kernels += elapsed.kernels;
  if (timings_ == nullptr) return;
  timings_->Add(Phase::kToDevice, elapsed.to_device);
  timings_->Add(Phase::kFromDevice, elapsed.from_device);
}

}  // namespace sparseprep::cuda
