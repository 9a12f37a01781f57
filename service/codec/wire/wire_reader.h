// Reads a protobuf message in place. Protobuf's own parser would copy each tensor into a string,
// and build a string for every key of every batch.
//
//   WireReader reader(message, /*depth=*/0);
//   for (Field field; reader.Next(field);) {
//     if (field.tag == DelimitedTag(3)) Use(field.payload);
//   }
//   return reader.status();
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "service/codec/wire/rope.h"
#include "service/codec/wire/wire_format.h"

namespace sparseprep {

// Consumes a varint, or returns false if none ends within `max_bytes`.
inline bool ReadVarint(RopeView& bytes, uint64_t& value, size_t max_bytes = 10) {
  uint64_t bits = 0;
  for (size_t bytes_read = 0; bytes_read < max_bytes && !bytes.empty();) {
    const std::string_view chunk = bytes.front().substr(0, max_bytes - bytes_read);
    for (size_t i = 0; i < chunk.size(); ++i, ++bytes_read) {
      bits |= static_cast<uint64_t>(chunk[i] & 0x7F) << (7 * bytes_read);
      if ((chunk[i] & 0x80) == 0) {
        bytes.Skip(i + 1);
        value = bits;
        return true;
      }
    }
    bytes.Skip(chunk.size());
  }
  return false;
}

struct Field {
  // Compare whole tags: as in protobuf, a known number with another wire type is an unknown field.
  uint32_t tag = 0;
  // The decoded value, if the field is a varint.
  uint64_t value = 0;
  // The bytes of the value. An unpacked element of a repeated field can therefore be read as a
  // packed field with one element.
  RopeView payload;
  // The whole serialized field, including its tag.
  RopeView bytes;
};

// Accepts exactly the framing that protobuf does.
class WireReader {
 public:
  // `depth` is the number of enclosing messages, which count toward protobuf's nesting limit.
  WireReader(RopeView message, int depth) : remaining_(message), depth_(depth) {}

  // Reads the next field. Returns false at the end of the message, or if it is malformed.
  bool Next(Field& field);

  // Skips `fields` and returns true if the remaining bytes start with them. `fields` must be
  // complete, well-formed fields.
  bool SkipIfNext(std::string_view fields);

  absl::Status status() const;

 private:
  // Reads a field in one chunk whose tag, and whose size or varint, have one byte each.
  bool TryReadShortField(Field& field);
  bool ReadTag(uint32_t& tag);
  bool ReadValue(Field& field, int depth);
  bool ReadPayload(uint64_t size, Field& field);
  bool SkipGroup(uint32_t start_tag, int depth);

  RopeView remaining_;
  int depth_;
  bool malformed_ = false;
};

absl::Status MakeMalformedMessageError();

// Returns whether protobuf accepts `text` in a string field.
bool IsValidUtf8(std::string_view text);

}  // namespace sparseprep
