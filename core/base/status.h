#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

#define SP_RETURN_IF_ERROR(expression)                                      \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

#define SP_JOIN_TOKENS(a, b) a##b
#define SP_WITH_LINE(name, line) SP_JOIN_TOKENS(name, line)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SP_ASSIGN_OR_RETURN(target, expression)           \
  auto SP_WITH_LINE(status_or_, __LINE__) = (expression); \
  if (!SP_WITH_LINE(status_or_, __LINE__).ok())           \
    return SP_WITH_LINE(status_or_, __LINE__).status();   \
  target = *std::move(SP_WITH_LINE(status_or_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace sparseprep {

template <class... Parts>
[[gnu::cold, gnu::noinline]] absl::Status MakeInvalidArgumentError(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Returns an error with the code and payloads of `failure`, and its message preceded by `prefix`.
template <class... Parts>
[[gnu::cold, gnu::noinline]] absl::Status PrependContext(const absl::Status& failure,
                                                         const Parts&... prefix) {
  absl::Status status(failure.code(), absl::StrCat(prefix..., failure.message()));
  failure.ForEachPayload([&](absl::string_view type_url, const absl::Cord& payload) {
    status.SetPayload(type_url, payload);
  });
  return status;
}

}  // namespace sparseprep
