#include "service/server/admission/memory_admission.h"

#include <malloc.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "service/server/admission/reject_reason.h"
#include "service/server/admission/size_class.h"

namespace sparseprep {
namespace {

using FractionalSeconds = std::chrono::duration<double>;

// The memory that gRPC and the server use for any call. It also bounds the number of calls.
constexpr int64_t kCallOverheadBytes = int64_t{16} << 10;

// The server is under memory pressure for this long after it rejects a call for memory.
constexpr std::chrono::seconds kMemoryPressureDuration{1};

// Under memory pressure, a transfer is overdue after `transfer_timeout / 10` plus the time that its
// bytes need at this rate.
constexpr double kMinBytesPerSecond = 16 << 20;

absl::Status CheckRequestSize(int64_t bytes, int64_t limit) {
  if (bytes <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the request has ", bytes, " bytes; the limit is ", limit));
}

absl::Status MakeMemoryRejectionError() {
  return MakeRejectionError(RejectReason::kMemory,
                            absl::StrCat(kOverloadMessage, ": other calls are using its memory"));
}

}  // namespace

MemoryAdmission::MemoryAdmission(MemoryAdmissionOptions options)
    : options_(std::move(options)),
      tracker_(std::make_shared<MemoryTracker>(
          MemoryTrackerOptions{.capacity_bytes = options_.budget_bytes / 4 * 3,
                               .max_idle_bytes = options_.max_idle_bytes,
                               .pinner = options_.pinner})),
      max_request_bytes_(std::min(options_.max_request_bytes,
                                  tracker_->max_call_bytes() / 2 - kCallOverheadBytes)) {}

void MemoryAdmission::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

void MemoryAdmission::EnforceLimits() {
  const int64_t resident_bytes = TrimAndReadResidentBytes();
  const int64_t untracked_bytes = tracker_->RecordResidentBytes(resident_bytes);
  const std::lock_guard lock(mutex_);
  untracked_bytes_ = untracked_bytes;
  near_budget_ = resident_bytes > options_.budget_bytes / 8 * 7;
  if (near_budget_) CancelInboundTransfers();
  CancelStalledTransfers();
}

FractionalSeconds MemoryAdmission::GetStallTimeout() {
  const std::lock_guard lock(mutex_);
  return options_.transfer_timeout / (options_.now() < memory_pressure_until_ ? 10 : 1);
}

// Trims when the resident size exceeds `capacity_bytes()`, three quarters of the budget, which
// leaves a margin for rapid growth.
int64_t MemoryAdmission::TrimAndReadResidentBytes() const {
  int64_t resident_bytes = options_.read_resident_bytes();
  for (const bool free_idle_buffers : {false, true}) {
    if (resident_bytes <= tracker_->capacity_bytes()) break;
    if (free_idle_buffers) tracker_->FreeIdleBuffers();
    malloc_trim(0);
    resident_bytes = options_.read_resident_bytes();
  }
  return resident_bytes;
}

// The admission threshold is the same for every large request, so that a stream of smaller requests
// cannot starve a larger one. The capacity above the threshold is for running the admitted calls.
// A small request is also admitted while small requests use under half of
// `bytes_reserved_for_small_requests()`.
absl::Status MemoryAdmission::Reserve(Reservation& reservation, int64_t request_bytes) {
  const SizeClass size_class = ClassifyRequestSize(request_bytes);
  const int64_t other_call_bytes = tracker_->used_bytes() - reservation.allocator_->used_bytes();
  const bool below_threshold =
      other_call_bytes < tracker_->capacity_bytes() / 2 ||
      (size_class == SizeClass::kSmall &&
       small_request_bytes_ < tracker_->bytes_reserved_for_small_requests() / 2);
  // The message and its decoded copy exist at the same time.
  const int64_t required_bytes = 2 * (request_bytes + kCallOverheadBytes);
  const bool fits = other_call_bytes + required_bytes <= tracker_->GetUsageLimit(size_class);
  if (other_call_bytes > 0 && (near_budget_ || !below_threshold || !fits)) {
    return RejectForMemory();
  }
  reservation.SetRequestBytes(request_bytes);
  return absl::OkStatus();
}

absl::Status MemoryAdmission::RejectForMemory() {
  memory_pressure_until_ = options_.now() + kMemoryPressureDuration;
  return MakeMemoryRejectionError();
}

// gRPC does not report a transfer's progress, so all the transfers on one slow link appear stalled
// together. Under memory pressure the server therefore cancels at most one overdue transfer every
// `timeout / 10`: the newest, which has used the least bandwidth.
void MemoryAdmission::CancelStalledTransfers() {
  const Clock::time_point now = options_.now();
  const FractionalSeconds timeout = options_.transfer_timeout;
  const auto cancel_transfer = [](Reservation& reservation) {
    reservation.CancelCall(
        MakeRejectionError(RejectReason::kStalled, reservation.transfer_->inbound
                                                       ? "the request took too long to arrive"
                                                       : "the reply took too long to be read"));
  };
  Reservation* newest_overdue = nullptr;
  for (Reservation* reservation : transfers_) {
    const FractionalSeconds elapsed = now - reservation->transfer_->start_time;
    if (elapsed < timeout / 10) break;
    if (elapsed >= timeout) cancel_transfer(*reservation);
    const FractionalSeconds time_at_min_rate(static_cast<double>(reservation->transfer_->bytes) /
                                             kMinBytesPerSecond);
    if (elapsed >= timeout / 10 + time_at_min_rate && reservation->cancel_status_.ok()) {
      newest_overdue = reservation;
    }
  }
  if (newest_overdue == nullptr || now >= memory_pressure_until_ || now < next_early_cancel_time_) {
    return;
  }
  cancel_transfer(*newest_overdue);
  next_early_cancel_time_ = now + std::chrono::duration_cast<Clock::duration>(timeout / 10);
}

// Called when resident memory is near the budget. gRPC does not report which request is consuming
// memory, so this cancels every inbound transfer except the oldest, which can then complete. If
// there is only one, it is cancelled. It gets RESOURCE_EXHAUSTED if it has no declared size, and
// untracked memory has grown by more than `max_request_bytes_` since it started.
void MemoryAdmission::CancelInboundTransfers() {
  std::vector<Reservation*> inbound;
  for (Reservation* reservation : transfers_) {
    if (reservation->transfer_->inbound) inbound.push_back(reservation);
  }
  if (inbound.size() == 1 && !inbound.front()->has_declared_size_ &&
      untracked_bytes_ - inbound.front()->transfer_->untracked_bytes_at_start >
          max_request_bytes_) {
    return inbound.front()->CancelCall(absl::ResourceExhaustedError(
        absl::StrCat("the request does not fit in the server's memory budget of ",
                     options_.budget_bytes, " bytes")));
  }
  for (size_t i = inbound.size() > 1 ? 1 : 0; i < inbound.size(); ++i) {
    inbound[i]->CancelCall(MakeMemoryRejectionError());
  }
}

Reservation::Reservation(MemoryAdmission& admission, CancelCallback cancel_call)
    : admission_(admission),
      cancel_call_(std::move(cancel_call)),
      allocator_(std::make_shared<RequestAllocator>(admission.tracker_)) {}

Reservation::~Reservation() {
  const std::lock_guard lock(admission_.mutex_);
  EndTransfer();
  admission_.small_request_bytes_ -= small_request_bytes_;
}

absl::Status Reservation::Admit(std::optional<int64_t> declared_bytes) {
  has_declared_size_ = declared_bytes.has_value();
  const int64_t bytes = declared_bytes.value_or(0);
  SP_RETURN_IF_ERROR(CheckRequestSize(bytes, admission_.max_request_bytes_));
  {
    const std::lock_guard lock(admission_.mutex_);
    if (admission_.closed_) {
      return MakeRejectionError(RejectReason::kStopping, "the server is stopping");
    }
    SP_RETURN_IF_ERROR(admission_.Reserve(*this, bytes));
    StartTransfer(/*inbound=*/true, bytes);
  }
  admission_.tracker_->TrimIdleBuffers();
  return absl::OkStatus();
}

absl::Status Reservation::OnRequestReceived(Rope& request) {
  const auto bytes = static_cast<int64_t>(Size(request));
  {
    const std::lock_guard lock(admission_.mutex_);
    const int64_t reserved_bytes = transfer_.value().bytes;
    EndTransfer();
    SP_RETURN_IF_ERROR(cancel_status_);
    SP_RETURN_IF_ERROR(CheckRequestSize(bytes, admission_.max_request_bytes_));
    if (bytes > reserved_bytes && ClassifyRequestSize(bytes) == SizeClass::kLarge) {
      SP_RETURN_IF_ERROR(admission_.Reserve(*this, bytes));
    } else if (bytes != reserved_bytes) {
      SetRequestBytes(bytes);
    }
  }
  admission_.tracker_->TrimIdleBuffers();
  // When `request` is cleared, this empty slice's deleter stops tracking the message's bytes.
  const auto release = [request_allocator = allocator_](const void*) {
    request_allocator->SetMessageBytes(kCallOverheadBytes);
  };
  request.emplace_back(std::span<const char>(), std::shared_ptr<const void>(nullptr, release));
  return absl::OkStatus();
}

absl::Status Reservation::ResolveFailureStatus(const absl::Status& error) {
  // The call's allocated bytes plus the size of the failed allocation, or 0 if none failed.
  const int64_t required_bytes = allocator_->required_bytes();
  const int64_t limit = admission_.tracker_->max_call_bytes();
  if (required_bytes > limit) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the request needs at least ", required_bytes,
        " bytes of memory; the per-request limit under the server's budget is ", limit));
  }
  const std::lock_guard lock(admission_.mutex_);
  EndTransfer();
  SP_RETURN_IF_ERROR(cancel_status_);
  return required_bytes > 0 ? admission_.RejectForMemory() : error;
}

void Reservation::OnResponseReady(int64_t response_bytes) {
  // A response refers to the call's buffers, which are already tracked; only its small fields are
  // copies.
  if (const int64_t copied_bytes = response_bytes - allocator_->used_bytes(); copied_bytes > 0) {
    allocator_->SetMessageBytes(copied_bytes + 2 * kCallOverheadBytes);
    admission_.tracker_->TrimIdleBuffers();
  }
  const std::lock_guard lock(admission_.mutex_);
  StartTransfer(/*inbound=*/false, response_bytes);
}

absl::Status Reservation::cancel_status() const {
  const std::lock_guard lock(admission_.mutex_);
  return cancel_status_;
}

void Reservation::StartTransfer(bool inbound, int64_t bytes) {
  std::list<Reservation*>& transfers = admission_.transfers_;
  transfer_ = {.inbound = inbound,
               .bytes = bytes,
               .start_time = admission_.options_.now(),
               .untracked_bytes_at_start = admission_.untracked_bytes_,
               .list_position = transfers.insert(transfers.end(), this)};
}

void Reservation::EndTransfer() {
  if (transfer_) admission_.transfers_.erase(transfer_->list_position);
  transfer_.reset();
}

void Reservation::SetRequestBytes(int64_t request_bytes) {
  const SizeClass size_class = ClassifyRequestSize(request_bytes);
  const int64_t bytes = request_bytes + kCallOverheadBytes;
  allocator_->SetMessageBytes(bytes);
  allocator_->set_size_class(size_class);
  admission_.small_request_bytes_ -=
      std::exchange(small_request_bytes_, size_class == SizeClass::kSmall ? bytes : 0);
  admission_.small_request_bytes_ += small_request_bytes_;
}

void Reservation::CancelCall(const absl::Status& status) {
  if (!cancel_status_.ok()) return;
  cancel_status_ = status;
  cancel_call_(status);
}

}  // namespace sparseprep
