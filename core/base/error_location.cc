#include "sparseprep/error_location.h"

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace sparseprep {
namespace {

constexpr char kBatchPayload[] = "sparseprep/error-batch";
constexpr char kKeyPayload[] = "sparseprep/error-key";
constexpr char kRowPayload[] = "sparseprep/error-row";

std::optional<std::string> GetStringPayload(const absl::Status& status, const char* type_url) {
  const auto payload = status.GetPayload(type_url);
  if (!payload) return std::nullopt;
  return std::string(*payload);
}

std::optional<int64_t> GetIntegerPayload(const absl::Status& status, const char* type_url) {
  int64_t value = 0;
  const bool valid = absl::SimpleAtoi(GetStringPayload(status, type_url).value_or(""), &value);
  return valid ? std::optional(value) : std::nullopt;
}

}  // namespace

ErrorLocation GetErrorLocation(const absl::Status& status) {
  return {.batch = GetIntegerPayload(status, kBatchPayload),
          .key = GetStringPayload(status, kKeyPayload),
          .row = GetIntegerPayload(status, kRowPayload)};
}

absl::Status AddErrorLocation(absl::Status status, const ErrorLocation& location) {
  // Clang cannot link to Cord's constructor from std::string&& in an Abseil that GCC 12 built.
  const auto set_payload = [&](absl::string_view type_url, absl::string_view text) {
    status.SetPayload(type_url, absl::Cord(text));
  };
  if (location.batch) set_payload(kBatchPayload, absl::StrCat(*location.batch));
  if (location.key) set_payload(kKeyPayload, *location.key);
  if (location.row) set_payload(kRowPayload, absl::StrCat(*location.row));
  return status;
}

}  // namespace sparseprep
