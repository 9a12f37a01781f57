#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace sparseprep::test {

// Prints `message` and aborts, which makes libFuzzer save the input. It prints to stdout because
// `./dev fuzz` closes stderr, where protobuf logs every name that is not valid UTF-8.
[[noreturn]] inline void Fail(const std::string& message) {
  std::puts(message.c_str());
  std::fflush(stdout);
  std::abort();
}

}  // namespace sparseprep::test
