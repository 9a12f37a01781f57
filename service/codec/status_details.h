// The value of gRPC's `grpc-status-details-bin` trailer: a google.rpc.Status that contains a
// google.rpc.ErrorInfo. Generated classes would conflict with a user's own copy of those messages
// in protobuf's global descriptor pool, so this file writes and reads the wire format.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "sparseprep/error_location.h"

namespace sparseprep {

// A longer key is omitted, because gRPC clients reject trailers that exceed 8 KiB in total.
inline constexpr size_t kMaxStatusDetailsKeyBytes = 2048;

// Returns an empty string unless `status` is INVALID_ARGUMENT.
std::string EncodeStatusDetails(const absl::Status& status);

// Returns an empty location if `details` is malformed or has no ErrorInfo from sparseprep.
ErrorLocation DecodeStatusDetails(std::string_view details);

}  // namespace sparseprep
