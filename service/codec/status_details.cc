#include "service/codec/status_details.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "service/codec/wire/wire_reader.h"
#include "service/codec/wire/wire_writer.h"

namespace sparseprep {
namespace {

// Field numbers of google.rpc.Status, google.protobuf.Any, google.rpc.ErrorInfo and a map entry.
constexpr int kStatusCode = 1, kStatusMessage = 2, kStatusDetails = 3;
constexpr int kAnyTypeUrl = 1, kAnyValue = 2;
constexpr int kInfoReason = 1, kInfoDomain = 2, kInfoMetadata = 3;
constexpr int kEntryKey = 1, kEntryValue = 2;

constexpr char kErrorInfoTypeUrl[] = "type.googleapis.com/google.rpc.ErrorInfo";
constexpr char kReason[] = "INVALID_INPUT";
constexpr char kDomain[] = "sparseprep";

WireWriter EncodeErrorInfo(const ErrorLocation& location) {
  WireWriter info;
  info.AddString(kInfoReason, kReason);
  info.AddString(kInfoDomain, kDomain);
  const auto add_metadata = [&](std::string_view name, std::string_view value) {
    WireWriter entry;
    entry.AddString(kEntryKey, name);
    entry.AddString(kEntryValue, value);
    info.AddMessage(kInfoMetadata, entry);
  };
  if (location.batch) add_metadata("batch", absl::StrCat(*location.batch));
  if (location.key && location.key->size() <= kMaxStatusDetailsKeyBytes) {
    add_metadata("key", *location.key);
  }
  if (location.row) add_metadata("row", absl::StrCat(*location.row));
  return info;
}

// Returns the values of the length-delimited field `number`, or none if `message` is malformed.
std::vector<std::string> ReadRepeatedField(std::string_view message, int number) {
  std::vector<std::string> values;
  WireReader reader(RopeView(message), /*depth=*/0);
  for (Field field; reader.Next(field);) {
    if (field.tag == DelimitedTag(number)) field.payload.AppendTo(values.emplace_back());
  }
  if (!reader.status().ok()) values.clear();
  return values;
}

std::string ReadSingularField(std::string_view message, int number) {
  const std::vector<std::string> values = ReadRepeatedField(message, number);
  return values.empty() ? "" : values.back();
}

std::optional<int64_t> ParseIndex(const std::string& text) {
  int64_t index = 0;
  return absl::SimpleAtoi(text, &index) && index >= 0 ? std::optional(index) : std::nullopt;
}

ErrorLocation DecodeErrorInfo(std::string_view info) {
  ErrorLocation location;
  for (const std::string& entry : ReadRepeatedField(info, kInfoMetadata)) {
    const std::string name = ReadSingularField(entry, kEntryKey);
    const std::string value = ReadSingularField(entry, kEntryValue);
    if (name == "batch") location.batch = ParseIndex(value);
    if (name == "key") location.key = value;
    if (name == "row") location.row = ParseIndex(value);
  }
  return location;
}

}  // namespace

std::string EncodeStatusDetails(const absl::Status& status) {
  if (!absl::IsInvalidArgument(status)) return "";
  WireWriter detail;
  detail.AddString(kAnyTypeUrl, kErrorInfoTypeUrl);
  detail.AddMessage(kAnyValue, EncodeErrorInfo(GetErrorLocation(status)));
  // gRPC's libraries check that the code and the message equal those of the call.
  WireWriter message;
  message.AddVarint(kStatusCode, status.raw_code());
  message.AddString(kStatusMessage, std::string(status.message()));
  message.AddMessage(kStatusDetails, detail);
  return Flatten(std::move(message).Finish().value());
}

ErrorLocation DecodeStatusDetails(std::string_view details) {
  for (const std::string& detail : ReadRepeatedField(details, kStatusDetails)) {
    if (ReadSingularField(detail, kAnyTypeUrl) != kErrorInfoTypeUrl) continue;
    const std::string info = ReadSingularField(detail, kAnyValue);
    if (ReadSingularField(info, kInfoDomain) == kDomain) return DecodeErrorInfo(info);
  }
  return {};
}

}  // namespace sparseprep
