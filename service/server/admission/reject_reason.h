#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/cord.h"

namespace sparseprep {

// Why the server rejected a call that may have been valid.
enum class RejectReason : char { kLimit, kMemory, kQueue, kStalled, kStopping };

// The values of the `reason` label of `refusals_total`, indexed by RejectReason.
inline constexpr std::array kRejectReasonLabels = {"limit", "memory", "queue", "stalled",
                                                   "stopping"};

inline constexpr char kRejectReasonPayload[] = "sparseprep/reject-reason";

// The prefix of an overload rejection's message. Released clients match this text.
inline constexpr char kOverloadMessage[] = "the server is full";

// Returns UNAVAILABLE, with `reason` in a status payload.
inline absl::Status MakeRejectionError(RejectReason reason, const std::string& message) {
  absl::Status status = absl::UnavailableError(message);
  // The Cord is built from a view, since Clang and GCC mangle its std::string constructor
  // differently.
  const auto byte = static_cast<char>(reason);
  status.SetPayload(kRejectReasonPayload, absl::Cord(absl::string_view(&byte, 1)));
  return status;
}

inline std::optional<RejectReason> GetRejectReason(const absl::Status& status) {
  if (absl::IsResourceExhausted(status)) return RejectReason::kLimit;
  if (const auto payload = status.GetPayload(kRejectReasonPayload)) {
    return static_cast<RejectReason>((*payload)[0]);
  }
  return std::nullopt;
}

}  // namespace sparseprep
