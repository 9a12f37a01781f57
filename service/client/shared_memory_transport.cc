#include "service/client/shared_memory_transport.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "service/client/for_each_array.h"
#include "service/codec/request_batches.h"
#include "service/codec/table_encoder.h"
#include "service/shared_memory/request_memory.h"
#include "service/transport/metadata.h"

namespace sparseprep {
namespace {

// A call whose request and expected result total fewer bytes is faster without shared memory.
constexpr size_t kMinSharedBytes = size_t{64} << 10;

// Segment capacities. Unused capacity costs no memory.
constexpr size_t kResultBytesPerElement = sizeof(int64_t);
constexpr size_t kMaxResultBytes = size_t{1} << 31;

// For a size ratio, a table has one element for each this many bytes.
constexpr size_t kTableBytesPerElement = sizeof(int32_t);

constexpr size_t kMaxPlanCount = 256;

// A result is copied out of its segment, which frees the segment, if the result is small or much
// smaller than the segment's resident memory.
constexpr size_t kMinZeroCopyBytes = size_t{1} << 20;
constexpr size_t kMaxResidentBytesPerResultByte = 3;

// Results are also copied once those in shared memory total this many bytes, because the kernel
// charges their pages to the server's cgroup.
constexpr size_t kMaxRetainedBytes = size_t{256} << 20;

// The total is for the process, because results outlive their client.
std::atomic<size_t> process_retained_bytes = 0;

// Owns a result's segment, and counts it in `process_retained_bytes` while any of the result's
// arrays exists.
class ResultSegment {
 public:
  explicit ResultSegment(std::shared_ptr<const Segment> segment) : segment_(std::move(segment)) {}
  ResultSegment(const ResultSegment&) = delete;
  ResultSegment& operator=(const ResultSegment&) = delete;
  ~ResultSegment() { process_retained_bytes -= retained_bytes_; }

  // Returns whether the result may stay in the segment. Call it at most once.
  bool TryRetain(size_t result_bytes, size_t resident_bytes) {
    if (result_bytes <
        std::max(kMinZeroCopyBytes, resident_bytes / kMaxResidentBytesPerResultByte)) {
      return false;
    }
    size_t total = process_retained_bytes;
    do {
      if (total >= kMaxRetainedBytes) return false;
    } while (!process_retained_bytes.compare_exchange_weak(total, total + resident_bytes));
    retained_bytes_ = resident_bytes;
    return true;
  }

 private:
  const std::shared_ptr<const Segment> segment_;
  size_t retained_bytes_ = 0;
};

template <class BatchOrResult>
size_t CountElements(BatchOrResult& tensors) {
  size_t count = 0;
  ForEachArray(tensors, [&](const auto& array) { count += array.size(); });
  return count;
}

void CopyOutOfSegment(const Segment& segment, Result& result, Allocator& allocator) {
  ForEachArray(result, [&]<class T>(Array<T>& array) {
    if (array.owner().get() != &segment) return;
    Buffer<T> copy(allocator, array.size());
    std::ranges::copy(array, copy.data());
    array = std::move(copy).Finish();
  });
}

// Returns nullopt, so that the call falls back to inline tensors, unless the server is
// unresponsive. The error for that case lets another replica take the call.
std::optional<absl::StatusOr<Reply>> HandleFailedLease(const SegmentPool::Lease& lease,
                                                       const Channel& channel) {
  if (!lease.timed_out()) return std::nullopt;
  return absl::UnavailableError(
      absl::StrCat("the server at ", channel.address(), " does not respond"));
}

}  // namespace

absl::StatusOr<Reply> SharedMemoryTransport::Send(Channel& channel, Call& call) {
  const RequestParts& parts = call.parts;
  const size_t plan_hash =
      std::hash<std::string_view>()({parts.plan.data(), parts.plan.size()}) + parts.offsets;
  size_t element_count = 1;  // It is a divisor, so it must not be 0.
  for (const Batch& batch : parts.batches) element_count += CountElements(batch);
  size_t request_capacity_bytes = CountSharedBytes(parts.batches);
  for (const Table& table : parts.tables) request_capacity_bytes += CountSharedBytes(table);
  element_count += CountBufferBytes(parts.tables) / kTableBytesPerElement;
  const double size_ratio = GetEstimate(plan_hash).EstimateRatio(element_count);

  pool_.RecordCallAndEvictIdleSegment();
  std::optional<absl::StatusOr<Reply>> shared_reply;
  if (static_cast<double>(CountStoredBytes(parts)) * (1 + size_ratio) >= kMinSharedBytes) {
    shared_reply = SendShared(channel, call, request_capacity_bytes,
                              static_cast<size_t>(static_cast<double>(element_count) * size_ratio));
  }
  absl::StatusOr<Reply> reply = shared_reply ? *std::move(shared_reply) : call.Send(channel);
  if (reply.ok()) RecordResultSize(plan_hash, element_count, CountElements(reply->result));
  return reply;
}

std::optional<absl::StatusOr<Reply>> SharedMemoryTransport::SendShared(
    Channel& channel, Call& call, size_t request_capacity_bytes, size_t result_element_count) {
  SegmentPool::Lease request_lease(pool_, request_capacity_bytes, call.deadline);
  if (!request_lease) return HandleFailedLease(request_lease, channel);
  SegmentPool::Lease result_lease(
      pool_, std::min(result_element_count * kResultBytesPerElement, kMaxResultBytes),
      call.deadline);
  if (!result_lease) return HandleFailedLease(result_lease, channel);
  const auto set_reusable = [&](bool reusable) {
    request_lease.set_reusable(reusable);
    result_lease.set_reusable(reusable);
  };

  SharedOutput request(request_lease.segment(), call.allocator);
  const auto result_owner = std::make_shared<ResultSegment>(result_lease.segment());
  SharedInput result = SharedInput::ForReply({result_owner, result_lease.segment().get()});
  const RequestSegments segments{
      .input = request, .input_token = request_lease.token(), .output_token = result_lease.token()};
  set_reusable(false);  // In case Send throws.
  absl::StatusOr<Reply> reply = call.Send(channel, &segments, &result);
  request_lease.RecordWrite(request.bytes_used());
  const absl::Status& status = reply.status();
  const bool too_large = HasRejectReason(status, kSharedTensorsTooLargeReason);
  set_reusable(reply.ok() || too_large || HasRejectReason(status, kOverloadedReason) ||
               absl::IsInvalidArgument(status));
  // FAILED_PRECONDITION means that the tokens became invalid after the pool checked them.
  if (too_large || absl::IsFailedPrecondition(status)) return std::nullopt;
  if (!reply.ok()) return reply;

  reply->shared_request_bytes = static_cast<int64_t>(request.bytes_used());
  reply->shared_reply_bytes = static_cast<int64_t>(result.bytes_viewed());
  result_lease.RecordWrite(result.bytes_viewed());
  if (!result_owner->TryRetain(result.bytes_viewed(), result_lease.resident_bytes())) {
    CopyOutOfSegment(*result_lease.segment(), reply->result, call.allocator);
  }
  return reply;
}

ResultSizeEstimate SharedMemoryTransport::GetEstimate(size_t plan_hash) {
  const std::lock_guard lock(mutex_);
  const auto entry = estimates_.find(plan_hash);
  return entry == estimates_.end() ? ResultSizeEstimate() : entry->second;
}

void SharedMemoryTransport::RecordResultSize(size_t plan_hash, size_t request_size,
                                             size_t result_size) {
  const std::lock_guard lock(mutex_);
  if (estimates_.size() >= kMaxPlanCount) estimates_.clear();
  estimates_[plan_hash].Record(request_size, result_size);
}

}  // namespace sparseprep
