#include "service/codec/tensor/tensor_decoder.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <variant>

#include "core/base/status.h"
#include "service/codec/tensor/convert.h"
#include "service/codec/tensor/encoding.h"
#include "service/codec/tensor/sparse.h"
#include "service/codec/wire/wire_reader.h"
#include "service/shared_memory/request_memory.h"

namespace sparseprep {
namespace {

// Converts the From elements in `bytes`. A chunk boundary may split an element.
template <class From, class To>
absl::StatusOr<Array<To>> ConvertRawElements(RopeView bytes, Allocator& allocator) {
  if (bytes.size() % sizeof(From) != 0) {
    return MakeInvalidArgumentError("raw has ", bytes.size(), " bytes; expected a multiple of ",
                                    sizeof(From));
  }
  Buffer<To> buffer(allocator, bytes.size() / sizeof(From));
  const StoreMode store_mode = ChooseStoreMode(buffer.size() * sizeof(To));
  std::array<char, sizeof(From)> split_element;
  for (size_t converted = 0; converted < buffer.size();) {
    std::span<const char> chunk = bytes.front();
    if (chunk.size() < sizeof(From)) {
      bytes.First(sizeof(From)).CopyTo(split_element.data());
      chunk = split_element;
    }
    const size_t count = chunk.size() / sizeof(From);
    const size_t in_range_count =
        Convert<From>(chunk.data(), count, buffer.data() + converted, store_mode);
    if (in_range_count < count) {
      return MakeInvalidArgumentError(
          "element ", converted + in_range_count, " is ",
          +LoadUnaligned<From>(chunk.data() + in_range_count * sizeof(From)),
          "; expected a value that fits in int32");
    }
    bytes.Skip(count * sizeof(From));
    converted += count;
  }
  return std::move(buffer).Finish();
}

template <class T>
absl::StatusOr<DecodedIds> MakeDecodedIds(absl::StatusOr<Array<T>> values, IdType type) {
  if (!values.ok()) return values.status();
  return DecodedIds{.values = *std::move(values), .type = type};
}

}  // namespace

TensorDecoder::TensorDecoder(const Integers& elements)
    : present_(true),
      dtype_(std::holds_alternative<Array<int32_t>>(elements) ? v1::DTYPE_INT32 : v1::DTYPE_INT64),
      shared_(std::visit([](const auto& array) { return AsBytes(array); }, elements)),
      may_change_(false) {
  raw_ = RopeView(shared_->span());
}

absl::Status TensorDecoder::Merge(RopeView message, int depth, Allocator& allocator) {
  present_ = true;
  WireReader reader(message, depth);
  for (Field field; reader.Next(field);) {
    switch (field.tag) {
      case VarintTag(v1::Tensor::kDtypeFieldNumber):
        dtype_ = static_cast<int>(field.value);
        break;
      case VarintTag(v1::Tensor::kEncodingFieldNumber):
        encoding_ = static_cast<int>(field.value);
        break;
      case DelimitedTag(v1::Tensor::kRawFieldNumber):
        raw_ = field.payload;
        break;
      case DelimitedTag(v1::Tensor::kGapsFieldNumber):
        gaps_ = field.payload;
        break;
      case DelimitedTag(v1::Tensor::kSharedFieldNumber):
        if (!range_) range_.emplace();
        SP_RETURN_IF_ERROR(MergeSharedRange(field.payload, depth + 1, *range_));
        break;
      case VarintTag(v1::Tensor::kInt32SFieldNumber):
      case DelimitedTag(v1::Tensor::kInt32SFieldNumber):
        if (!int32s_.AppendField(field.payload, allocator)) return MakeMalformedMessageError();
        break;
      case VarintTag(v1::Tensor::kInt64SFieldNumber):
      case DelimitedTag(v1::Tensor::kInt64SFieldNumber):
        if (!int64s_.AppendField(field.payload, allocator)) return MakeMalformedMessageError();
        break;
      case Tag(v1::Tensor::kFloatsFieldNumber, WireType::kFixed32):
      case DelimitedTag(v1::Tensor::kFloatsFieldNumber):
        if (!floats_.AppendField(field.payload, allocator)) return MakeMalformedMessageError();
        break;
      default:
        break;
    }
  }
  return reader.status();
}

absl::Status TensorDecoder::ResolveSharedRange(SharedInput& input) {
  if (!range_) return absl::OkStatus();
  if (!raw_.empty()) return MakeInvalidArgumentError("both raw and shared contain elements");
  SP_ASSIGN_OR_RETURN(shared_, input.ViewRange(range_->offset, range_->size));
  raw_ = RopeView(shared_->span());
  may_change_ = input.may_change();
  return absl::OkStatus();
}

template <class T>
std::optional<Array<T>> TensorDecoder::TryViewInPlace() const {
  if (!shared_ || shared_->empty() || sparse()) return std::nullopt;
  if ((reinterpret_cast<uintptr_t>(shared_->data()) | shared_->size()) % sizeof(T) != 0) {
    return std::nullopt;
  }
  return Array<T>({reinterpret_cast<const T*>(shared_->data()), shared_->size() / sizeof(T)},
                  shared_->owner());
}

absl::StatusOr<int> TensorDecoder::ResolveDType(int default_dtype) const {
  if (!v1::DType_IsValid(dtype_)) return MakeInvalidArgumentError("unknown dtype ", dtype_);
  if (!v1::Encoding_IsValid(encoding_)) {
    return MakeInvalidArgumentError("unknown encoding ", encoding_);
  }
  if (encoding_ == v1::ENCODING_SPARSE) {
    return MakeInvalidArgumentError("ENCODING_SPARSE is only for accept_encodings");
  }
  if (sparse() && dtype_ != v1::DTYPE_INT32) {
    return MakeInvalidArgumentError("a tensor with gaps needs DTYPE_INT32");
  }
  if (range_ && !shared_) {
    return MakeInvalidArgumentError("the tensor is shared, but no segment is named for it");
  }
  if (!raw_.empty() + !int32s_.empty() + !int64s_.empty() + !floats_.empty() > 1) {
    return MakeInvalidArgumentError(
        "more than one of raw, int32s, int64s and floats contains elements");
  }
  const v1::DType typed = !int32s_.empty()   ? v1::DTYPE_INT32
                          : !int64s_.empty() ? v1::DTYPE_INT64
                          : !floats_.empty() ? v1::DTYPE_FLOAT32
                                             : v1::DTYPE_UNSPECIFIED;
  if (typed == v1::DTYPE_UNSPECIFIED) {
    if (dtype_ != v1::DTYPE_UNSPECIFIED) return dtype_;
    if (!raw_.empty()) return MakeInvalidArgumentError("a raw tensor needs a dtype");
    return default_dtype;
  }
  if (dtype_ != v1::DTYPE_UNSPECIFIED && dtype_ != typed) {
    return MakeInvalidArgumentError("dtype is ", v1::DType_Name(dtype_),
                                    ", but the elements are in the field for ",
                                    v1::DType_Name(typed));
  }
  if (encoding_ != v1::ENCODING_PLAIN) {
    return MakeInvalidArgumentError("encoding is ", v1::Encoding_Name(encoding_),
                                    ", but the elements are not raw");
  }
  return typed;
}

absl::StatusOr<int> TensorDecoder::ResolveIntegerDType() const {
  SP_ASSIGN_OR_RETURN(const int dtype, ResolveDType(v1::DTYPE_INT64));
  if (dtype == v1::DTYPE_FLOAT32) {
    return MakeInvalidArgumentError("dtype is DTYPE_FLOAT32; expected DTYPE_INT32 or DTYPE_INT64");
  }
  return dtype;
}

template <class Plain, class To>
absl::StatusOr<Array<To>> TensorDecoder::CopyElements(const TypedElements<Plain>& typed,
                                                      Allocator& allocator) const {
  if (!typed.empty()) {
    if constexpr (std::is_same_v<Plain, To>) return typed.ToArray();
    const Rope rope = {AsBytes(typed.ToArray())};
    return ConvertRawElements<Plain, To>(RopeView(rope), allocator);
  }
  if constexpr (std::is_integral_v<Plain>) {
    return VisitEncoding<Plain>(static_cast<v1::Encoding>(encoding_),
                                [&]<class From>(std::type_identity<From>) {
                                  return ConvertRawElements<From, To>(raw_, allocator);
                                });
  } else {
    return ConvertRawElements<Plain, To>(raw_, allocator);
  }
}

absl::StatusOr<DecodedIds> TensorDecoder::ToIds(bool narrow, Allocator& allocator) const {
  SP_ASSIGN_OR_RETURN(const int dtype, ResolveIntegerDType());
  const IdType type = dtype == v1::DTYPE_INT32 ? IdType::kInt32 : IdType::kInt64;
  const bool plain = encoding_ == v1::ENCODING_PLAIN;
  if (type == IdType::kInt64 && (plain || !narrow || encoding_ == v1::ENCODING_UINT32)) {
    if (auto ids = TryViewInPlace<int64_t>(); ids && plain) {
      return DecodedIds{*std::move(ids), type};
    }
    return MakeDecodedIds(CopyElements<int64_t, int64_t>(int64s_, allocator), type);
  }
  if (auto ids = TryViewInPlace<int32_t>(); ids && (plain || encoding_ == v1::ENCODING_INT32)) {
    return DecodedIds{*std::move(ids), type};
  }
  return MakeDecodedIds(ToInt32s(allocator), type);
}

absl::StatusOr<Array<int32_t>> TensorDecoder::ToInt32s(Allocator& allocator) const {
  SP_ASSIGN_OR_RETURN(const int dtype, ResolveIntegerDType());
  if (dtype == v1::DTYPE_INT64) return CopyElements<int64_t, int32_t>(int64s_, allocator);
  if (!may_change_ && encoding_ == v1::ENCODING_PLAIN) {
    if (std::optional<Array<int32_t>> elements = TryViewInPlace<int32_t>()) {
      return *std::move(elements);
    }
  }
  absl::StatusOr<Array<int32_t>> elements = CopyElements<int32_t, int32_t>(int32s_, allocator);
  if (!elements.ok() || !sparse()) return elements;
  Buffer<uint8_t> gaps(allocator, gaps_.size());
  gaps_.CopyTo(gaps.data());
  return ToDense({.gaps = std::move(gaps).Finish(), .values = *std::move(elements)}, allocator);
}

absl::StatusOr<Array<float>> TensorDecoder::ToFloats(Allocator& allocator) const {
  SP_ASSIGN_OR_RETURN(const int dtype, ResolveDType(v1::DTYPE_FLOAT32));
  if (dtype != v1::DTYPE_FLOAT32) {
    return MakeInvalidArgumentError("dtype is ", v1::DType_Name(dtype), "; expected DTYPE_FLOAT32");
  }
  if (encoding_ != v1::ENCODING_PLAIN) {
    return MakeInvalidArgumentError("encoding is ", v1::Encoding_Name(encoding_),
                                    "; floats need ENCODING_PLAIN");
  }
  if (std::optional<Array<float>> floats = TryViewInPlace<float>()) return *std::move(floats);
  return CopyElements<float, float>(floats_, allocator);
}

}  // namespace sparseprep
