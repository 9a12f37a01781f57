// Builds errors whose message and ErrorLocation come from the same values:
//
//   MakeLocatedError(BatchLabel{2}, ", ", KeyLabel{"user"}, ": has no rows")
//
// has the message `batch 2, key "user": has no rows`, and the location {.batch = 2, .key = "user"}.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "sparseprep/error_location.h"
#include "sparseprep/keys.h"

namespace sparseprep {

struct BatchLabel {
  int64_t index;
  const char* unit = "batch";  // Or "table".
};

struct KeyLabel {
  std::string_view name;
  const char* unit = "key";  // Or "column".
};

struct RowLabel {
  int64_t index;
  const char* unit = "row";  // Or "sample".
};

// Accumulates a message, and records the labels among its parts.
struct LocatedMessage {
  std::string text;
  ErrorLocation location;

  void Append(const absl::AlphaNum& part) { absl::StrAppend(&text, part); }

  void Append(BatchLabel batch) {
    absl::StrAppend(&text, batch.unit, " ", batch.index);
    location.batch = batch.index;
  }

  void Append(KeyLabel key) {
    absl::StrAppend(&text, key.unit, " ", Quote(key.name));
    location.key = key.name;
  }

  void Append(RowLabel row) {
    absl::StrAppend(&text, row.unit, " ", row.index);
    location.row = row.index;
  }
};

// PrependContext for a `prefix` that contains labels.
template <class... Parts>
[[gnu::cold, gnu::noinline]] absl::Status PrependLocation(const absl::Status& failure,
                                                          const Parts&... prefix) {
  LocatedMessage message;
  (message.Append(prefix), ...);
  return AddErrorLocation(PrependContext(failure, message.text), message.location);
}

// MakeInvalidArgumentError for `parts` that contain labels.
template <class... Parts>
[[gnu::cold, gnu::noinline]] absl::Status MakeLocatedError(const Parts&... parts) {
  return PrependLocation(absl::InvalidArgumentError(""), parts...);
}

}  // namespace sparseprep
