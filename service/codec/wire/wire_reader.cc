#include "service/codec/wire/wire_reader.h"

#include <array>
#include <bit>

namespace sparseprep {
namespace {

constexpr int kMaxDepth = 100;
constexpr size_t kMaxVarint32Bytes = 5;

}  // namespace

bool WireReader::Next(Field& field) {
  if (remaining_.empty() || malformed_) return false;
  if (TryReadShortField(field)) return true;
  const RopeView start = remaining_;
  malformed_ = !ReadTag(field.tag) || !ReadValue(field, depth_);
  field.bytes = start.First(start.size() - remaining_.size());
  return !malformed_;
}

bool WireReader::SkipIfNext(std::string_view fields) {
  if (!remaining_.StartsWith(fields)) return false;
  remaining_.Skip(fields.size());
  return true;
}

absl::Status WireReader::status() const {
  return malformed_ ? MakeMalformedMessageError() : absl::OkStatus();
}

inline bool WireReader::TryReadShortField(Field& field) {
  const std::string_view chunk = remaining_.front();
  if (chunk.size() < 2) return false;
  const auto tag = static_cast<uint8_t>(chunk[0]);
  const auto next_byte = static_cast<uint8_t>(chunk[1]);
  const auto type = static_cast<WireType>(tag & 7);
  if (tag >= 0x80 || tag >> 3 == 0) return false;
  size_t header_size = 1;
  size_t payload_size = 0;
  if (type == WireType::kFixed64) {
    payload_size = 8;
  } else if (type == WireType::kVarint && next_byte < 0x80) {
    payload_size = 1;
    field.value = next_byte;
  } else if (type == WireType::kDelimited && next_byte < 0x80) {
    header_size = 2;
    payload_size = next_byte;
  } else {
    return false;
  }
  if (header_size + payload_size > chunk.size()) return false;
  // A local copy stays in registers.
  RopeView remaining = remaining_;
  field.tag = tag;
  field.bytes = remaining.First(header_size + payload_size);
  remaining.Skip(header_size);
  field.payload = remaining.Take(payload_size);
  remaining_ = remaining;
  return true;
}

bool WireReader::ReadTag(uint32_t& tag) {
  uint64_t value = 0;
  if (!ReadVarint(remaining_, value, kMaxVarint32Bytes)) return false;
  tag = static_cast<uint32_t>(value);
  return tag >> 3 != 0;
}

bool WireReader::ReadValue(Field& field, int depth) {
  switch (static_cast<WireType>(field.tag & 7)) {
    case WireType::kVarint: {
      const RopeView start = remaining_;
      if (!ReadVarint(remaining_, field.value)) return false;
      field.payload = start.First(start.size() - remaining_.size());
      return true;
    }
    case WireType::kDelimited: {
      uint64_t size = 0;
      return ReadVarint(remaining_, size, kMaxVarint32Bytes) && ReadPayload(size, field);
    }
    case WireType::kFixed32:
      return ReadPayload(4, field);
    case WireType::kFixed64:
      return ReadPayload(8, field);
    case WireType::kStartGroup:
      return SkipGroup(field.tag, depth + 1);
    default:
      return false;
  }
}

bool WireReader::ReadPayload(uint64_t size, Field& field) {
  if (size > remaining_.size()) return false;
  field.payload = remaining_.Take(size);
  return true;
}

bool WireReader::SkipGroup(uint32_t start_tag, int depth) {
  if (depth > kMaxDepth) return false;
  const uint32_t end_tag = Tag(static_cast<int>(start_tag >> 3), WireType::kEndGroup);
  for (Field field; ReadTag(field.tag);) {
    if (field.tag == end_tag) return true;
    if (!ReadValue(field, depth)) return false;
  }
  return false;
}

absl::Status MakeMalformedMessageError() {
  return absl::InvalidArgumentError("not a valid protobuf message");
}

bool IsValidUtf8(std::string_view text) {
  // By the size of a sequence, the smallest code point that needs it.
  constexpr std::array<uint32_t, 5> kMinCodePoints = {0, 0, 0x80, 0x800, 0x10000};
  for (size_t index = 0; index < text.size();) {
    const auto lead = static_cast<uint8_t>(text[index++]);
    if (lead < 0x80) continue;
    const auto size = static_cast<size_t>(std::countl_one(lead));
    if (size < 2 || size > 4 || size - 1 > text.size() - index) return false;
    uint32_t code_point = lead & (0x7FU >> size);
    for (const size_t end = index + size - 1; index < end; ++index) {
      if ((text[index] & 0xC0) != 0x80) return false;
      code_point = code_point << 6 | (text[index] & 0x3F);
    }
    const bool is_surrogate = code_point >= 0xD800 && code_point <= 0xDFFF;
    if (code_point < kMinCodePoints[size] || code_point > 0x10FFFF || is_surrogate) return false;
  }
  return true;
}

}  // namespace sparseprep
