#include "service/codec/table/typed_column.h"

#include <span>
#include <utility>

#include "core/base/status.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

template <class T>
ColumnChunk MakeNumberChunk(const char* format, const TypedElements<T>& numbers) {
  return {.format = format,
          .length = std::ssize(numbers),
          .buffers = {Array<char>(), AsBytes(numbers.ToArray())}};
}

}  // namespace

absl::Status TypedColumnDecoder::ReadField(const Field& field) {
  using Message = v1::Column;
  bool is_valid = true;
  switch (field.tag) {
    case DelimitedTag(Message::kStringsFieldNumber):
      if (AppendString(field.payload)) break;
      return MakeInvalidArgumentError("strings: element ", string_offsets_.size() - 2,
                                      " is not valid UTF-8");
    case VarintTag(Message::kInt64SFieldNumber):
    case DelimitedTag(Message::kInt64SFieldNumber):
      is_valid = int64s_.AppendField(field.payload, allocator_);
      break;
    case VarintTag(Message::kUint64SFieldNumber):
    case DelimitedTag(Message::kUint64SFieldNumber):
      is_valid = uint64s_.AppendField(field.payload, allocator_);
      break;
    case Tag(Message::kDoublesFieldNumber, WireType::kFixed64):
    case DelimitedTag(Message::kDoublesFieldNumber):
      is_valid = doubles_.AppendField(field.payload, allocator_);
      break;
    case VarintTag(Message::kLengthsFieldNumber):
    case DelimitedTag(Message::kLengthsFieldNumber):
      is_valid = lengths_.AppendField(field.payload, allocator_);
      break;
    default:
      break;
  }
  return is_valid ? absl::OkStatus() : MakeMalformedMessageError();
}

bool TypedColumnDecoder::AppendString(RopeView text) {
  if (string_offsets_.empty()) string_offsets_.Extend(1, allocator_)[0] = 0;
  const std::span<char> bytes = string_bytes_.Extend(text.size(), allocator_);
  text.CopyTo(bytes.data());
  string_offsets_.Extend(1, allocator_)[0] = static_cast<int32_t>(string_bytes_.size());
  return IsValidUtf8({bytes.data(), bytes.size()});
}

int TypedColumnDecoder::CountElementFields() const {
  return !string_offsets_.empty() + !int64s_.empty() + !uint64s_.empty() + !doubles_.empty();
}

ColumnChunk TypedColumnDecoder::MakeElementChunk() const {
  if (!int64s_.empty()) return MakeNumberChunk("l", int64s_);
  if (!uint64s_.empty()) return MakeNumberChunk("L", uint64s_);
  if (!doubles_.empty()) return MakeNumberChunk("g", doubles_);
  if (string_offsets_.empty()) return {.format = "n"};
  return {.format = "u",
          .length = std::ssize(string_offsets_) - 1,
          .buffers = {Array<char>(), AsBytes(string_offsets_.ToArray()), string_bytes_.ToArray()}};
}

absl::StatusOr<ColumnChunk> TypedColumnDecoder::ToChunk() const {
  if (CountElementFields() > 1) {
    return MakeInvalidArgumentError(
        "more than one of strings, int64s, uint64s and doubles contains elements");
  }
  ColumnChunk elements = MakeElementChunk();
  if (lengths_.empty()) return elements;

  const std::span<const int32_t> lengths = lengths_.span();
  Buffer<int64_t> offsets(allocator_, lengths.size() + 1);
  offsets[0] = 0;
  for (size_t row = 0; row < lengths.size(); ++row) {
    if (lengths[row] < 0) {
      return MakeInvalidArgumentError("lengths: element ", row, " is ", lengths[row],
                                      "; expected at least 0");
    }
    offsets[row + 1] = offsets[row] + lengths[row];
  }
  if (offsets[lengths.size()] != elements.length) {
    return MakeInvalidArgumentError("lengths add up to ", offsets[lengths.size()], "; expected ",
                                    elements.length, ", the number of elements");
  }
  return ColumnChunk{.format = "+L",
                     .length = std::ssize(lengths),
                     .buffers = {Array<char>(), AsBytes(std::move(offsets).Finish())},
                     .children = {std::move(elements)}};
}

}  // namespace sparseprep
