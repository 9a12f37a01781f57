// Decides which calls may use the server's memory, before their requests are read.
//
//   Reservation reservation(admission, cancel_call);
//   SP_RETURN_IF_ERROR(reservation.Admit(declared_bytes));
//   ... read the request ...
//   SP_RETURN_IF_ERROR(reservation.OnRequestReceived(request));
//   ... run it with reservation.allocator() ...
//   reservation.OnResponseReady(response_bytes);
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/status.h"
#include "service/codec/wire/rope.h"
#include "service/server/admission/memory_tracker.h"

namespace sparseprep {

class Reservation;

struct MemoryAdmissionOptions {
  using Clock = std::chrono::steady_clock;

  // The limit for the whole process. Calls may use three quarters of it; the rest is for the
  // program, the plan cache, gRPC, and malloc's free memory.
  int64_t budget_bytes = int64_t{8} << 30;
  int64_t max_request_bytes = int64_t{1} << 30;
  size_t max_idle_bytes = BufferPool::kDefaultIdleBytes;
  std::shared_ptr<Pinner> pinner;

  // The time limit for one transfer: receiving a request, or sending a response.
  std::chrono::duration<double> transfer_timeout{60};

  std::function<Clock::time_point()> now = Clock::now;
  std::function<int64_t()> read_resident_bytes = [] { return 0; };
};

// Thread-safe. It must outlive its reservations, but their buffers may outlive it.
class MemoryAdmission {
 public:
  explicit MemoryAdmission(MemoryAdmissionOptions options);

  // Rejects all later calls. Admitted calls continue.
  void Close();

  // Cancels stalled transfers. If the resident size is near the budget, also cancels inbound
  // transfers, which bounds the requests whose declared size is missing or too small. Call it every
  // few milliseconds.
  void EnforceLimits();

  // How long a connection may make no progress: shorter while calls are rejected for memory.
  std::chrono::duration<double> GetStallTimeout();

  const MemoryTracker& tracker() const { return *tracker_; }

  // The option's value, or less if such a request and its decoded copy would exceed the budget.
  int64_t max_request_bytes() const { return max_request_bytes_; }

 private:
  friend class Reservation;

  using Clock = MemoryAdmissionOptions::Clock;

  // Returns the resident size, after releasing free memory if that size exceeds the capacity.
  int64_t TrimAndReadResidentBytes() const;

  // These require `mutex_`.
  absl::Status Reserve(Reservation& reservation, int64_t request_bytes);
  absl::Status RejectForMemory();
  void CancelStalledTransfers();
  void CancelInboundTransfers();

  const MemoryAdmissionOptions options_;
  const std::shared_ptr<MemoryTracker> tracker_;
  const int64_t max_request_bytes_;

  std::mutex mutex_;
  bool closed_ = false;
  bool near_budget_ = false;
  // The resident memory that `tracker_` did not account for at the last EnforceLimits.
  int64_t untracked_bytes_ = 0;
  // The total that small requests have reserved for their messages.
  int64_t small_request_bytes_ = 0;
  std::list<Reservation*> transfers_;  // Oldest first.
  Clock::time_point memory_pressure_until_;
  Clock::time_point next_early_cancel_time_;
};

// One call's memory reservation. Call its functions in the order above, and not concurrently.
class Reservation {
 public:
  // Cancels the call with the given status. It runs on any thread, and must not use the
  // reservation.
  using CancelCallback = std::function<void(const absl::Status&)>;

  Reservation(MemoryAdmission& admission, CancelCallback cancel_call);
  ~Reservation();
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  // Reserves memory for a request that has not been read yet. `declared_bytes` comes from the
  // client, and may be wrong; its default is 0. Returns UNAVAILABLE, or RESOURCE_EXHAUSTED if no
  // retry can succeed.
  absl::Status Admit(std::optional<int64_t> declared_bytes);

  // Reserves the actual size of `request`, until `request` is cleared. Fails as Admit does.
  absl::Status OnRequestReceived(Rope& request);

  Allocator& allocator() const { return *allocator_; }

  // Returns the cause if admission cancelled the call or an allocation failed, and otherwise
  // `error`.
  absl::Status ResolveFailureStatus(const absl::Status& error);

  // Tracks the response's memory until the transport releases it.
  void OnResponseReady(int64_t response_bytes);

  // OK unless admission has cancelled the call.
  absl::Status cancel_status() const;

 private:
  friend class MemoryAdmission;

  struct Transfer {
    bool inbound;
    int64_t bytes;
    MemoryAdmissionOptions::Clock::time_point start_time;
    int64_t untracked_bytes_at_start;
    std::list<Reservation*>::iterator list_position;
  };

  // These require the admission's mutex.
  void StartTransfer(bool inbound, int64_t bytes);
  void EndTransfer();
  void SetRequestBytes(int64_t request_bytes);
  void CancelCall(const absl::Status& status);

  MemoryAdmission& admission_;
  const CancelCallback cancel_call_;
  const std::shared_ptr<RequestAllocator> allocator_;
  bool has_declared_size_ = false;
  // This call's part of the admission's `small_request_bytes_`.
  int64_t small_request_bytes_ = 0;
  std::optional<Transfer> transfer_;
  absl::Status cancel_status_;
};

}  // namespace sparseprep
