#include "service/codec/request_batches.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "core/base/located_error.h"
#include "core/base/prefetch.h"
#include "core/base/status.h"
#include "service/codec/batch_encoder.h"
#include "service/codec/key_lists.h"
#include "service/codec/tensor/convert.h"
#include "service/codec/tensor/encoding.h"
#include "service/codec/tensor/shared_range.h"
#include "service/codec/tensor/tensor_encoder.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

// The owner of a rope chunk that represents the 32-bit form of the int64 ids at its address.
constexpr char kDeferredIdsMarker = 0;

// Returns whether `ids` are many, and an evenly spaced sample of them needs ENCODING_INT32.
bool ShouldDeferNarrowing(const Array<int64_t>& ids) {
  constexpr size_t kMinIdCount = 16384;
  constexpr size_t kSampleCount = 61;
  if (ids.size() < kMinIdCount) return false;
  bool needs_32_bits = false;
  for (size_t i = 0; i < ids.size(); i += ids.size() / kSampleCount) {
    if (!std::in_range<int32_t>(ids[i])) return false;
    needs_32_bits |= !std::in_range<int16_t>(ids[i]) && !std::in_range<uint16_t>(ids[i]);
  }
  return needs_32_bits;
}

// Converts through a buffer in the L1 cache, because `destination` may be misaligned.
bool CopyIdsAsInt32(const char* ids, size_t id_count, char* destination) {
  alignas(Allocator::kAlignment) std::array<int32_t, 2048> buffer;
  for (size_t first = 0; first < id_count; first += buffer.size()) {
    const size_t count = std::min(buffer.size(), id_count - first);
    if (Convert<int64_t>(ids + first * sizeof(int64_t), count, buffer.data()) < count) return false;
    std::memcpy(destination + first * sizeof(int32_t), buffer.data(), count * sizeof(int32_t));
  }
  return true;
}

constexpr size_t AlignSharedSize(size_t size) {
  return (size + Allocator::kAlignment - 1) / Allocator::kAlignment * Allocator::kAlignment;
}

// Checks for the errors that the wire format cannot represent, and so the server cannot report.
absl::Status CheckEncodable(const Batch& batch, const Batch* previous) {
  if (batch.id_type == IdType::kInt32 && !std::holds_alternative<Array<int32_t>>(batch.values)) {
    return MakeInvalidArgumentError("values: int32 ids are stored in 64 bits");
  }
  if (batch.ranks == 0) return MakeInvalidArgumentError("ranks is 0; expected at least 1");
  if (batch.keys.empty() && previous != nullptr && CanInheritKeys(batch, previous->keys)) {
    return MakeInvalidArgumentError("has ", batch.lengths.size(), " lengths, but no keys");
  }
  return absl::OkStatus();
}

TensorFormat MakeInlineRequestFormat() {
  TensorFormat format;
  for (int encoding = v1::ENCODING_PLAIN + 1; v1::Encoding_IsValid(encoding); ++encoding) {
    // Only replies may be sparse.
    if (encoding != v1::ENCODING_SPARSE) format.Accept(encoding);
  }
  return format;
}

class RequestBatchWriter {
 public:
  RequestBatchWriter(WireWriter& request, bool defer_narrowing, SharedBlock& block,
                     Allocator& allocator)
      : request_(request),
        defer_narrowing_(defer_narrowing),
        block_(block),
        inline_tensors_(MakeInlineRequestFormat(), allocator) {}

  void AddBatchFields(const Batch& batch, bool has_keys) {
    using Message = v1::Batch;
    if (has_keys) AddKeyFields(batch.keys, request_);
    AddRowTensor(Message::kLengthsFieldNumber, batch.lengths);
    AddIds(batch);
    if (batch.weights && !TryAddShared<float>(Message::kWeightsFieldNumber, *batch.weights,
                                              v1::DTYPE_FLOAT32, v1::ENCODING_PLAIN)) {
      inline_tensors_.AddFloats(request_, Message::kWeightsFieldNumber, *batch.weights);
    }
    if (batch.batch_size) request_.AddVarint(Message::kBatchSizeFieldNumber, *batch.batch_size);
    if (batch.strides) AddRowTensor(Message::kStridesFieldNumber, *batch.strides);
    if (batch.ranks != 1) request_.AddVarint(Message::kRanksFieldNumber, batch.ranks);
    if (batch.inverse_indices) {
      AddRowTensor(Message::kInverseIndicesFieldNumber, *batch.inverse_indices);
    }
    for (const int32_t key : batch.unsigned_keys) {
      request_.AddVarint(Message::kUnsignedKeysFieldNumber, key);
    }
  }

  const absl::Status& status() const { return inline_tensors_.status(); }

 private:
  // The server copies these tensors out of the segment, so a narrow one costs it no extra pass.
  void AddRowTensor(int number, const Array<int32_t>& array) {
    if (TryAddShared<uint8_t>(number, array, v1::DTYPE_INT32, v1::ENCODING_UINT8) ||
        TryAddShared<int32_t>(number, array, v1::DTYPE_INT32, v1::ENCODING_PLAIN)) {
      return;
    }
    inline_tensors_.AddIntegers(request_, number, array, IdType::kInt32);
  }

  // The server reads ids of 32 or 64 bits in place.
  void AddIds(const Batch& batch) {
    constexpr int kNumber = v1::Batch::kValuesFieldNumber;
    const auto try_add_shared = [&]<class Id>(const Array<Id>& ids) {
      if (batch.id_type == IdType::kInt32) {
        return TryAddShared<Id>(kNumber, ids, v1::DTYPE_INT32, v1::ENCODING_PLAIN);
      }
      return TryAddShared<int32_t>(kNumber, ids, v1::DTYPE_INT64, v1::ENCODING_INT32) ||
             (std::is_same_v<Id, int64_t> &&
              TryAddShared<Id>(kNumber, ids, v1::DTYPE_INT64, v1::ENCODING_PLAIN));
    };
    if (std::visit(try_add_shared, batch.values)) return;
    const auto* wide_ids = std::get_if<Array<int64_t>>(&batch.values);
    if (!defer_narrowing_ || wide_ids == nullptr || !ShouldDeferNarrowing(*wide_ids)) {
      return inline_tensors_.AddIntegers(request_, kNumber, batch.values, batch.id_type);
    }
    request_.AddNestedMessage(kNumber, [&] {
      request_.AddVarint(v1::Tensor::kDtypeFieldNumber, v1::DTYPE_INT64);
      request_.AddVarint(v1::Tensor::kEncodingFieldNumber, v1::ENCODING_INT32);
      request_.AddBytes(v1::Tensor::kRawFieldNumber,
                        {AsBytes(*wide_ids).span().first(wide_ids->size() * sizeof(int32_t)),
                         std::shared_ptr<const void>(wide_ids->owner(), &kDeferredIdsMarker)});
    });
  }

  // Returns false if `array` is too small to benefit, does not fit in the block, or has an element
  // that does not fit in To.
  template <class To, class From>
  bool TryAddShared(int number, const Array<From>& array, v1::DType dtype, v1::Encoding encoding) {
    const size_t size = array.size() * sizeof(To);
    if (array.size() * sizeof(From) < Allocator::kAlignment || size > block_.bytes.size() ||
        Convert<From>(reinterpret_cast<const char*>(array.data()), array.size(),
                      reinterpret_cast<To*>(block_.bytes.data())) < array.size()) {
      return false;
    }
    request_.AddNestedMessage(number, [&] {
      request_.AddVarint(v1::Tensor::kDtypeFieldNumber, dtype);
      request_.AddVarint(v1::Tensor::kEncodingFieldNumber, encoding);
      AddSharedRange(request_, v1::Tensor::kSharedFieldNumber,
                     {.offset = block_.offset, .size = size});
    });
    const size_t used_bytes = std::min(AlignSharedSize(size), block_.bytes.size());
    block_ = {.bytes = block_.bytes.subspan(used_bytes), .offset = block_.offset + used_bytes};
    return true;
  }

  WireWriter& request_;
  bool defer_narrowing_;
  SharedBlock& block_;
  TensorEncoder inline_tensors_;
};

}  // namespace

size_t CountSharedBytes(std::span<const Batch> batches) {
  size_t size = 0;
  const auto add_array = [&](const auto& array) {
    size += AlignSharedSize(array.span().size_bytes());
  };
  for (const Batch& batch : batches) {
    add_array(batch.lengths);
    std::visit(add_array, batch.values);
    if (batch.weights) add_array(*batch.weights);
    if (batch.strides) add_array(*batch.strides);
    if (batch.inverse_indices) add_array(*batch.inverse_indices);
  }
  return size;
}

absl::Status AddRequestBatches(WireWriter& request, std::span<const Batch> batches,
                               RequestBatchOptions options, SharedBlock& block,
                               Allocator& allocator) {
  RequestBatchWriter writer(request, options.defer_narrowing, block, allocator);
  const Batch* previous = nullptr;
  for (const Batch& batch : batches) {
    if (const absl::Status status = CheckEncodable(batch, previous); !status.ok()) {
      return PrependLocation(status, BatchLabel{&batch - batches.data()}, ": ");
    }
    if (&batch != &batches.back()) {
      const Batch& next = *std::next(&batch);
      const auto prefetch = [](const auto& array) {
        PrefetchStart(array.data(), array.span().size_bytes());
      };
      prefetch(next.lengths);
      std::visit(prefetch, next.values);
    }
    const bool omits_keys = !options.repeat_keys && previous != nullptr &&
                            CanInheritKeys(batch, previous->keys) && batch.keys == previous->keys;
    request.AddNestedMessage(v1::ProcessRequest::kBatchesFieldNumber,
                             [&] { writer.AddBatchFields(batch, !omits_keys); });
    previous = &batch;
  }
  return writer.status();
}

bool CopyRequestFields(const Rope& fields, char* destination) {
  for (const Array<char>& chunk : fields) {
    if (chunk.owner().get() != &kDeferredIdsMarker) {
      std::ranges::copy(chunk, destination);
    } else if (!CopyIdsAsInt32(chunk.data(), chunk.size() / sizeof(int32_t), destination)) {
      return false;
    }
    destination += chunk.size();
  }
  return true;
}

}  // namespace sparseprep
