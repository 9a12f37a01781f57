// Writes protobuf's wire format byte by byte.
#pragma once

#include <cstdint>
#include <string>

#include "tests/support/random_generator.h"

namespace sparseprep::test {

// `padding` is the number of redundant bytes to add to the shortest encoding.
std::string EncodeVarint(uint64_t value, int padding = 0);
std::string EncodeDelimitedField(int number, const std::string& payload);
std::string EncodeGroup(int number, const std::string& fields);

// Returns a valid ProcessRequest in a form that no serializer produces: its fields are shuffled,
// repeated, unpacked, padded, and interleaved with unknown fields.
std::string GenerateNoncanonicalRequest(RandomGenerator& rng);

}  // namespace sparseprep::test
