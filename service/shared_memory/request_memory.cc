#include "service/shared_memory/request_memory.h"

#include "absl/strings/cord.h"
#include "core/base/status.h"

namespace sparseprep {
namespace {

// The type URL of the status payload that IsSharedTensorsTooLargeError tests for.
constexpr char kSharedTensorsTooLargePayload[] = "sparseprep/shared-tensors-too-large";

absl::Status MakeSharedTensorsTooLargeError(uint64_t max_bytes) {
  // Older clients match this text, so it must not change.
  absl::Status error = absl::ResourceExhaustedError(absl::StrCat(
      "the request's shared tensors are larger than the limit of ", max_bytes, " bytes"));
  error.SetPayload(kSharedTensorsTooLargePayload, absl::Cord());
  return error;
}

}  // namespace

bool IsSharedTensorsTooLargeError(const absl::Status& status) {
  return status.GetPayload(kSharedTensorsTooLargePayload).has_value();
}

SharedInput SharedInput::ForReply(std::shared_ptr<const Segment> segment) {
  const size_t size = segment->size();
  SharedInput input(std::move(segment), size);
  input.may_change_ = false;
  return input;
}

absl::StatusOr<Array<char>> SharedInput::ViewRange(uint64_t offset, uint64_t size) {
  SP_ASSIGN_OR_RETURN(const std::span<const char> bytes, segment_->Slice(offset, size));
  if (size > max_bytes_ - bytes_viewed_) return MakeSharedTensorsTooLargeError(max_bytes_);
  bytes_viewed_ += size;
  return Array<char>(bytes, segment_);
}

SharedOutput::SharedOutput(std::shared_ptr<const Segment> segment, Allocator& overflow)
    : segment_(std::move(segment)),
      segment_bytes_(segment_->Slice(0, segment_->size()).value()),
      overflow_(overflow) {}

std::shared_ptr<void> SharedOutput::Allocate(size_t bytes) {
  char* block = TryAllocate(bytes);
  return block != nullptr ? std::shared_ptr<void>(segment_, block) : overflow_.Allocate(bytes);
}

char* SharedOutput::TryAllocate(size_t bytes) {
  const std::lock_guard lock(mutex_);
  const uint64_t offset = (bytes_used_ + kAlignment - 1) / kAlignment * kAlignment;
  const absl::StatusOr<std::span<char>> block = segment_->Slice(offset, bytes);
  if (!block.ok()) return nullptr;
  bytes_used_ = offset + bytes;
  return block->data();
}

void SharedOutput::ShrinkLastAllocation(size_t bytes) {
  const std::lock_guard lock(mutex_);
  bytes_used_ -= bytes;
}

std::optional<uint64_t> SharedOutput::FindOffset(const void* address) const {
  // An address before the segment wraps to a large offset.
  const uint64_t offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(segment_bytes_.data());
  return offset < segment_bytes_.size() ? std::optional(offset) : std::nullopt;
}

uint64_t SharedOutput::bytes_used() const {
  const std::lock_guard lock(mutex_);
  return bytes_used_;
}

}  // namespace sparseprep
