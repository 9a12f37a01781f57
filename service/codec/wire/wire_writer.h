#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "service/codec/wire/rope.h"
#include "service/codec/wire/wire_format.h"

namespace sparseprep {

// Writes a protobuf message. Large fields are referenced instead of copied.
class WireWriter {
 public:
  void AddVarint(int number, uint64_t value);
  void AddFixed64(int number, uint64_t value);
  void AddDouble(int number, double value);
  void AddString(int number, std::string_view text);
  void AddMessage(int number, const WireWriter& message);

  // Adds a message whose fields `write_fields()` adds to this writer. For many small messages, it
  // is faster than a WireWriter for each.
  template <class Function>
  void AddNestedMessage(int number, Function write_fields) {
    WriteHeader(number, 0);
    const Position start{copied_.size(), splices_.size(), size()};
    write_fields();
    WriteNestedSize(start);
  }

  // References `bytes` without copying, unless a copy is cheaper than an extra chunk in the rope.
  void AddBytes(int number, Array<char> bytes);

  size_t size() const { return copied_.size() + spliced_size_; }

  // Fails if the message is too large for protobuf to parse.
  absl::StatusOr<Rope> Finish() &&;

 private:
  struct Splice {
    size_t offset;  // The insertion point in `copied_`.
    Array<char> bytes;
  };

  struct Position {
    size_t copied_size;
    size_t splice_count;
    size_t size;
  };

  // Replaces the one-byte size before `start` with the size of everything added since.
  void WriteNestedSize(Position start);
  void WriteVarint(uint64_t value);
  void WriteHeader(int number, size_t size);

  std::string copied_;
  std::vector<Splice> splices_;
  size_t spliced_size_ = 0;
};

absl::Status MakeMessageTooLargeError(size_t size);

}  // namespace sparseprep
