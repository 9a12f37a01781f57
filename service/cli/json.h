#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace google::protobuf {
class Message;
}

namespace sparseprep {
namespace v1 {
class ProcessRequest;
}

// Reads proto3 JSON from `file`, where "-" is stdin.
absl::StatusOr<v1::ProcessRequest> ReadJsonRequest(const std::string& file);

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message);

// Writes `text` and flushes it.
absl::Status PrintToStdout(const std::string& text);

}  // namespace sparseprep
