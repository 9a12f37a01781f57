#include "service/codec/tensor/tensor_encoder.h"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"
#include "google/protobuf/arena.h"
#include "service/codec/tensor/convert.h"
#include "service/codec/tensor/encoding.h"
#include "service/codec/tensor/shared_range.h"
#include "service/codec/tensor/sparse.h"
#include "service/codec/tensor/try_convert.h"
#include "service/shared_memory/request_memory.h"

namespace sparseprep {
namespace {

constexpr size_t kMinSharedBytes = 1024;

// Lengths and most ids are never negative, so unsigned encodings are tried first. At 32 bits signed
// is first, because it matches the engine's storage and needs no copy.
constexpr std::array kEncodingsByWidth = {v1::ENCODING_UINT8,  v1::ENCODING_INT8,
                                          v1::ENCODING_UINT16, v1::ENCODING_INT16,
                                          v1::ENCODING_INT32,  v1::ENCODING_UINT32};

struct RawTensor {
  v1::Encoding encoding;
  Array<char> bytes;
};

// Returns the bytes of `array` converted to To, or nullopt if an element does not fit.
template <class To, class Stored>
std::optional<Array<char>> TryConvertToBytes(const Array<Stored>& array, Allocator& allocator) {
  if constexpr (std::is_same_v<To, Stored>) {
    return AsBytes(array);
  } else {
    const std::optional<Array<To>> copy = TryCopyAs<To>(array, allocator);
    return copy ? std::optional(AsBytes(*copy)) : std::nullopt;
  }
}

// Trying each encoding is cheaper than computing the range first: an encoding that fits reads the
// elements once, and one that does not usually fails on the sample.
template <class Plain, class Stored>
RawTensor ToRaw(const Array<Stored>& array, TensorFormat format, Allocator& allocator) {
  if constexpr (std::is_integral_v<Plain>) {
    for (const v1::Encoding encoding : kEncodingsByWidth) {
      if (array.empty() || !format.Accepts(encoding)) continue;
      std::optional<Array<char>> bytes = VisitEncoding<Plain>(
          encoding, [&]<class To>(std::type_identity<To>) -> std::optional<Array<char>> {
            if constexpr (sizeof(To) < sizeof(Plain))
              return TryConvertToBytes<To>(array, allocator);
            return std::nullopt;
          });
      if (bytes) return {.encoding = encoding, .bytes = *std::move(bytes)};
    }
  }
  return {.encoding = v1::ENCODING_PLAIN,
          .bytes = TryConvertToBytes<Plain>(array, allocator).value()};
}

// The following functions add the fields that contain a tensor's elements.

void AddRaw(WireWriter& tensor, RawTensor raw) {
  tensor.AddVarint(v1::Tensor::kEncodingFieldNumber, raw.encoding);
  tensor.AddBytes(v1::Tensor::kRawFieldNumber, std::move(raw.bytes));
}

template <class Plain, class Stored>
void AddInline(WireWriter& tensor, const Array<Stored>& array, TensorFormat format,
               Allocator& allocator) {
  if constexpr (std::is_same_v<Plain, int32_t>) {
    if (const auto sparse = format.Accepts(v1::ENCODING_SPARSE) ? ToSparse(array.span(), allocator)
                                                                : std::nullopt) {
      tensor.AddBytes(v1::Tensor::kGapsFieldNumber, AsBytes(sparse->gaps));
      return AddRaw(tensor, ToRaw<Plain>(sparse->values, format, allocator));
    }
  }
  AddRaw(tensor, ToRaw<Plain>(array, format, allocator));
}

// Returns false if `array` does not fit in the segment, or has an element that does not fit in To.
template <class To, class Stored>
bool TryAddSharedAs(WireWriter& tensor, const Array<Stored>& array, SharedOutput& shared) {
  const size_t size = array.size() * sizeof(To);
  std::optional<uint64_t> offset = shared.FindOffset(array.data());
  if (!offset || !std::is_same_v<To, Stored>) {
    char* destination = shared.TryAllocate(size);
    if (destination == nullptr) return false;
    const auto* bytes = reinterpret_cast<const char*>(array.data());
    if (Convert<Stored>(bytes, array.size(), reinterpret_cast<To*>(destination)) < array.size()) {
      return false;
    }
    offset = shared.FindOffset(destination);
  }
  AddSharedRange(tensor, v1::Tensor::kSharedFieldNumber, {.offset = offset.value(), .size = size});
  return true;
}

// Adds `array` to `shared` in `kEncoding`, whose element type is To, if that needs no extra pass.
template <class To, v1::Encoding kEncoding, class Stored>
bool TryAddSharedNarrow(WireWriter& tensor, const Array<Stored>& array, TensorFormat format,
                        SharedOutput& shared) {
  if (!format.narrow_when_shared() || !format.Accepts(kEncoding)) return false;
  if constexpr (!std::is_same_v<To, Stored>) {
    if (shared.FindOffset(array.data()) || !SampleFits<To>(array)) return false;
  }
  if (!TryAddSharedAs<To>(tensor, array, shared)) return false;
  tensor.AddVarint(v1::Tensor::kEncodingFieldNumber, kEncoding);
  return true;
}

template <class Plain, class Stored>
bool TryAddShared(WireWriter& tensor, const Array<Stored>& array, TensorFormat format,
                  bool is_lengths, SharedOutput& shared) {
  if (array.size() * sizeof(Plain) < kMinSharedBytes) return false;
  if constexpr (std::is_same_v<Plain, int64_t>) {
    if (TryAddSharedNarrow<int32_t, v1::ENCODING_INT32>(tensor, array, format, shared)) return true;
  } else if constexpr (std::is_same_v<Plain, int32_t>) {
    if (is_lengths &&
        TryAddSharedNarrow<uint8_t, v1::ENCODING_UINT8>(tensor, array, format, shared)) {
      return true;
    }
  }
  return TryAddSharedAs<Plain>(tensor, array, shared);
}

template <class Plain>
google::protobuf::RepeatedField<Plain>& GetTypedField(v1::Tensor& tensor) {
  if constexpr (std::is_same_v<Plain, int32_t>) return *tensor.mutable_int32s();
  if constexpr (std::is_same_v<Plain, int64_t>) return *tensor.mutable_int64s();
  if constexpr (std::is_same_v<Plain, float>) return *tensor.mutable_floats();
}

absl::StatusOr<Array<char>> SerializeTensor(const v1::Tensor& tensor, Allocator& allocator) {
  const size_t size = tensor.ByteSizeLong();
  if (size > kMaxMessageBytes) return MakeMessageTooLargeError(size);
  Buffer<char> buffer(allocator, size);
  std::ignore = tensor.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(buffer.data()));
  return std::move(buffer).Finish();
}

}  // namespace

bool TensorFormat::AcceptsNarrowIds() const { return !typed_ && Accepts(v1::ENCODING_INT32); }

bool TensorFormat::AcceptsNarrowLengths() const { return !typed_ && Accepts(v1::ENCODING_UINT8); }

template <class Plain, class Stored>
void FillTypedTensor(std::span<const Stored> elements, v1::Tensor& tensor) {
  tensor.set_dtype(kDType<Plain>);
  if (elements.empty()) return;
  const int size = static_cast<int>(elements.size());
  auto& field = GetTypedField<Plain>(tensor);
  field.Reserve(size);
  std::ranges::copy(elements, field.AddNAlreadyReserved(size));
}

template void FillTypedTensor<int64_t>(std::span<const int64_t>, v1::Tensor&);

template <class Plain, class Stored>
void TensorEncoder::AddTensor(WireWriter& message, int number, const Array<Stored>& array,
                              bool is_lengths) {
  if (format_.typed()) {
    // The arena uses the allocator's memory, so that it is accounted for like any other buffer.
    constexpr size_t kMessageOverheadBytes = 1024;
    const Buffer<char> arena_block(allocator_,
                                   array.size() * sizeof(Plain) + kMessageOverheadBytes);
    google::protobuf::Arena arena(arena_block.data(), arena_block.size());
    v1::Tensor& tensor = *v1::Tensor::default_instance().New(&arena);
    FillTypedTensor<Plain>(array.span(), tensor);
    absl::StatusOr<Array<char>> bytes = SerializeTensor(tensor, allocator_);
    status_.Update(bytes.status());
    if (bytes.ok()) message.AddBytes(number, *std::move(bytes));
    return;
  }
  WireWriter tensor;
  tensor.AddVarint(v1::Tensor::kDtypeFieldNumber, kDType<Plain>);
  if (shared_ == nullptr || !TryAddShared<Plain>(tensor, array, format_, is_lengths, *shared_)) {
    AddInline<Plain>(tensor, array, format_, allocator_);
  }
  message.AddMessage(number, tensor);
}

void TensorEncoder::AddIntegers(WireWriter& message, int number, const Integers& integers,
                                IdType type) {
  if (type == IdType::kInt32) {
    AddTensor<int32_t>(message, number, std::get<Array<int32_t>>(integers));
  } else {
    std::visit([&](const auto& array) { AddTensor<int64_t>(message, number, array); }, integers);
  }
}

void TensorEncoder::AddLengths(WireWriter& message, int number, const StoredLengths& lengths) {
  std::visit(
      [&](const auto& array) { AddTensor<int32_t>(message, number, array, /*is_lengths=*/true); },
      lengths);
}

void TensorEncoder::AddFloats(WireWriter& message, int number, const Array<float>& floats) {
  AddTensor<float>(message, number, floats);
}

}  // namespace sparseprep
