#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace sparseprep {

// The part of a request that an error's message names. A field is nullopt if it does not apply.
struct ErrorLocation {
  // The index of the batch in the request.
  std::optional<int64_t> batch;
  // The key's name, neither escaped nor truncated.
  std::optional<std::string> key;
  // The row index within that batch and key. For an inverse index, it is the sample index.
  std::optional<int64_t> row;

  friend bool operator==(const ErrorLocation&, const ErrorLocation&) = default;
};

ErrorLocation GetErrorLocation(const absl::Status& status);

// Stores the fields that `location` has as payloads of `status`, and keeps the other fields.
absl::Status AddErrorLocation(absl::Status status, const ErrorLocation& location);

}  // namespace sparseprep
