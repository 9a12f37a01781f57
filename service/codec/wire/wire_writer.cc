#include "service/codec/wire/wire_writer.h"

#include <bit>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"

namespace sparseprep {
namespace {

constexpr size_t kMinZeroCopyBytes = 2048;

void AppendVarint(uint64_t value, std::string& bytes) {
  for (; value >= 0x80; value >>= 7) bytes.push_back(static_cast<char>(value | 0x80));
  bytes.push_back(static_cast<char>(value));
}

}  // namespace

void WireWriter::AddVarint(int number, uint64_t value) {
  WriteVarint(VarintTag(number));
  WriteVarint(value);
}

void WireWriter::AddDouble(int number, double value) {
  AddFixed64(number, std::bit_cast<uint64_t>(value));
}

void WireWriter::AddFixed64(int number, uint64_t value) {
  WriteVarint(Tag(number, WireType::kFixed64));
  copied_.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void WireWriter::AddString(int number, std::string_view text) {
  WriteHeader(number, text.size());
  copied_.append(text);
}

void WireWriter::AddMessage(int number, const WireWriter& message) {
  WriteHeader(number, message.size());
  for (const Splice& splice : message.splices_) {
    splices_.push_back({.offset = copied_.size() + splice.offset, .bytes = splice.bytes});
  }
  copied_.append(message.copied_);
  spliced_size_ += message.spliced_size_;
}

void WireWriter::AddBytes(int number, Array<char> bytes) {
  if (bytes.size() < kMinZeroCopyBytes) return AddString(number, {bytes.data(), bytes.size()});
  WriteHeader(number, bytes.size());
  spliced_size_ += bytes.size();
  splices_.push_back({.offset = copied_.size(), .bytes = std::move(bytes)});
}

absl::StatusOr<Rope> WireWriter::Finish() && {
  if (size() > kMaxMessageBytes) return MakeMessageTooLargeError(size());
  const Array<char> copied = ToRope(std::move(copied_)).front();
  Rope rope;
  rope.reserve(2 * splices_.size() + 1);
  size_t written = 0;
  for (Splice& splice : splices_) {
    rope.push_back(copied.Slice(written, splice.offset - written));
    rope.push_back(std::move(splice.bytes));
    written = splice.offset;
  }
  if (written < copied.size()) rope.push_back(copied.Slice(written, copied.size() - written));
  return rope;
}

void WireWriter::WriteNestedSize(Position start) {
  std::string varint;
  AppendVarint(size() - start.size, varint);
  copied_.replace(start.copied_size - 1, 1, varint);
  for (Splice& splice : std::span(splices_).subspan(start.splice_count)) {
    splice.offset += varint.size() - 1;
  }
}

void WireWriter::WriteVarint(uint64_t value) { AppendVarint(value, copied_); }

void WireWriter::WriteHeader(int number, size_t size) {
  WriteVarint(DelimitedTag(number));
  WriteVarint(size);
}

absl::Status MakeMessageTooLargeError(size_t size) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "encoding takes at least ", size, " bytes; protobuf's limit is ", kMaxMessageBytes));
}

}  // namespace sparseprep
