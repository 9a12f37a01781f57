#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

namespace sparseprep {

// The size of the largest message that protobuf can parse.
inline constexpr size_t kMaxMessageBytes = std::numeric_limits<int32_t>::max();

enum class WireType { kVarint, kFixed64, kDelimited, kStartGroup, kEndGroup, kFixed32 };

// Returns the tag that precedes the value of field `number` on the wire.
constexpr uint32_t Tag(int number, WireType type) {
  return static_cast<uint32_t>(number) << 3 | static_cast<uint32_t>(type);
}

constexpr uint32_t VarintTag(int number) { return Tag(number, WireType::kVarint); }
constexpr uint32_t DelimitedTag(int number) { return Tag(number, WireType::kDelimited); }

}  // namespace sparseprep
