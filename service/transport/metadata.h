// The metadata of a Process call, which docs/wire.md describes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "grpcpp/support/string_ref.h"

namespace sparseprep {

// Request header: the size of the request message in bytes.
inline constexpr char kRequestBytesKey[] = "sparseprep-request-bytes";

// Request header: the client defers the request message until it receives the server's initial
// metadata.
inline constexpr char kDeferredRequestKey[] = "sparseprep-ask-first";

// Trailer of an overload rejection: the retry delay in milliseconds. gRPC defines this key.
inline constexpr char kPushbackKey[] = "grpc-retry-pushback-ms";

// Trailer of a rejected call. Its value is one of the two reasons below.
inline constexpr char kRejectReasonKey[] = "sparseprep-reject-reason";

// The server has no queue slot or memory for the call, and no longer accesses the call's segments.
inline constexpr char kOverloadedReason[] = "overloaded";

// The tensors in shared memory exceed the server's limit. They may fit in the request message,
// which allows narrower encodings.
inline constexpr char kSharedTensorsTooLargeReason[] = "shared-tensors-too-large";

using Metadata = std::multimap<grpc::string_ref, grpc::string_ref>;

// Returns the value of `key`, or an empty string if `key` is absent.
inline std::string GetMetadataValue(const Metadata& metadata, const char* key) {
  const auto entry = metadata.find(key);
  return entry == metadata.end() ? "" : std::string(entry->second.data(), entry->second.size());
}

// Returns the value of `key`, or nullopt if it is absent or is not a non-negative integer.
inline std::optional<int64_t> GetNonNegativeInteger(const Metadata& metadata, const char* key) {
  int64_t value = 0;
  const bool valid = absl::SimpleAtoi(GetMetadataValue(metadata, key), &value);
  return valid && value >= 0 ? std::optional(value) : std::nullopt;
}

}  // namespace sparseprep
