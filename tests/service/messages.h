#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "google/protobuf/text_format.h"
#include "service/codec/wire/rope.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep::test {

inline v1::ProcessRequest ParseRequest(const std::string& text) {
  v1::ProcessRequest request;
  if (!google::protobuf::TextFormat::ParseFromString(text, &request)) {
    throw std::invalid_argument("not a ProcessRequest: " + text);
  }
  return request;
}

inline Rope SerializeRequest(const v1::ProcessRequest& request) {
  return ToRope(request.SerializeAsString());
}

// Splits `bytes` into chunks of next_size() bytes. Each chunk is a separate allocation, so that a
// sanitizer detects any out-of-bounds read.
template <class NextSize>
Rope SplitIntoChunks(std::string_view bytes, NextSize next_size) {
  Rope rope;
  while (!bytes.empty()) {
    const std::string_view chunk = bytes.substr(0, next_size());
    rope.emplace_back(std::vector<char>(chunk.begin(), chunk.end()));
    bytes.remove_prefix(chunk.size());
  }
  return rope;
}

template <class T>
std::string ToRawBytes(const std::vector<T>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T)};
}

template <class List>
auto ToVector(const List& list) {
  return std::vector(list.begin(), list.end());
}

}  // namespace sparseprep::test
