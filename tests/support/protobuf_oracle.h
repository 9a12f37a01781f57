// Compares the codec with protobuf's own parser plus a naive implementation of the rules in the
// .proto file.
#pragma once

#include <string>

#include "tests/support/cases.h"
#include "tests/support/random_generator.h"

namespace sparseprep::test {

struct Comparison {
  // Whether the codec accepted the request.
  bool accepted = false;
  // Empty if both reject the request, or both decode the same contents.
  std::string difference;
  // The plan and the tables that the codec decoded, if it accepted the request.
  Request decoded;
};

// The codec receives `request` in chunks of random sizes. Shared ranges refer to a small fixed
// segment.
Comparison CompareWithProtobuf(const std::string& request, RandomGenerator& rng);

}  // namespace sparseprep::test
