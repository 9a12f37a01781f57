#include "tests/soak/table_mutator.h"

#include <array>
#include <atomic>
#include <chrono>
#include <latch>
#include <ranges>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "service/codec/plan_encoder.h"
#include "service/codec/reply_decoder.h"
#include "service/codec/request_encoder.h"
#include "service/shared_memory/request_memory.h"
#include "service/transport/metadata.h"

namespace sparseprep::soak {
namespace {

constexpr size_t kSegmentBytes = size_t{16} << 20;

// Until `stop` is requested, overwrites a few of `words` and then restores them, so that an offset
// or index can change between two reads. `first_write` is released after the first overwrite.
void MutateWords(std::span<int32_t> words, std::mt19937& random, std::latch& first_write,
                 const std::stop_token& stop) {
  constexpr std::array<int32_t, 5> kValues = {-1, 0, 1 << 20, INT32_MAX, INT32_MIN};
  // From 1 to 256, so that some calls see no invalid word and others see many.
  std::vector<std::pair<size_t, int32_t>> originals(size_t{1} << random() % 9);
  for (bool is_first = true; !stop.stop_requested(); is_first = false) {
    for (auto& [index, value] : originals) {
      index = random() % words.size();
      value = std::atomic_ref(words[index]).exchange(kValues[random() % kValues.size()]);
    }
    if (is_first) first_write.count_down();
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    for (const auto& [index, value] : std::views::reverse(originals)) {
      std::atomic_ref(words[index]).store(value);
    }
  }
}

}  // namespace

TableMutator::TableMutator(const std::string& socket_path)
    : channel_(Channel::Open("unix:" + socket_path, /*tls=*/std::nullopt).value()),
      segments_(socket_path) {}

absl::Status TableMutator::SendRequest(const test::Request& request) {
  const Deadline deadline(std::chrono::seconds(60));
  const SegmentPool::Lease input_lease(segments_, kSegmentBytes, deadline);
  const SegmentPool::Lease output_lease(segments_, kSegmentBytes, deadline);
  if (!input_lease || !output_lease) return absl::InternalError("cannot register a segment");
  SharedOutput input(input_lease.segment(), allocator_);
  const RequestSegments segments{
      .input = input, .input_token = input_lease.token(), .output_token = output_lease.token()};
  SP_ASSIGN_OR_RETURN(const Rope message,
                      EncodeRequest({.plan = EncodePlan(request.plan), .tables = request.tables},
                                    allocator_, &segments));
  SP_ASSIGN_OR_RETURN(const std::span<char> bytes,
                      input_lease.segment()->Slice(0, input.bytes_used()));
  if (bytes.empty()) return absl::InternalError("the request has no shared buffer");
  const std::span words(reinterpret_cast<int32_t*>(bytes.data()), bytes.size() / sizeof(int32_t));

  std::latch first_write(1);
  const std::jthread mutating_thread(
      [&](const std::stop_token& stop) { MutateWords(words, random_, first_write, stop); });
  first_write.wait();
  const absl::StatusOr<Rope> reply = channel_->Call(kProcessMethod, message, deadline);
  if (absl::IsInvalidArgument(reply.status()) || absl::IsResourceExhausted(reply.status())) {
    ++rejection_count_;
    return absl::OkStatus();
  }
  if (HasRejectReason(reply.status(), kOverloadedReason)) return absl::OkStatus();
  SP_RETURN_IF_ERROR(reply.status());
  SharedInput output = SharedInput::ForReply(output_lease.segment());
  SP_RETURN_IF_ERROR(DecodeReply(*reply, allocator_, {.shared = &output}).status());
  ++reply_count_;
  return absl::OkStatus();
}

}  // namespace sparseprep::soak
