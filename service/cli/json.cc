#include "service/cli/json.h"

#include <cerrno>
#include <fstream>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "google/protobuf/util/json_util.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

absl::StatusOr<std::string> ReadInput(const std::string& file) {
  std::ifstream file_stream;
  if (file != "-") file_stream.open(file);
  std::istream& input = file == "-" ? std::cin : file_stream;
  std::string text;
  for (std::string line; std::getline(input, line);) absl::StrAppend(&text, line, "\n");
  // The stream sets eof only if it was opened and read to its end.
  if (!input.eof()) return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", file));
  return text;
}

}  // namespace

absl::StatusOr<v1::ProcessRequest> ReadJsonRequest(const std::string& file) {
  SP_ASSIGN_OR_RETURN(const std::string json, ReadInput(file));
  v1::ProcessRequest request;
  const auto parse_status = google::protobuf::util::JsonStringToMessage(json, &request);
  if (parse_status.ok()) return request;
  const std::string reason(parse_status.message());
  return MakeInvalidArgumentError("the input is not a ProcessRequest in JSON: ",
                                  absl::StripAsciiWhitespace(reason));
}

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string json;
  const auto print_status = google::protobuf::util::MessageToJsonString(message, &json, options);
  if (!print_status.ok()) return absl::InternalError(std::string(print_status.message()));
  return json;
}

absl::Status PrintToStdout(const std::string& text) {
  std::cout << text << std::flush;
  return std::cout ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot write to stdout");
}

}  // namespace sparseprep
