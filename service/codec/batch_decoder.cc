#include "service/codec/batch_decoder.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "service/codec/tensor/tensor_decoder.h"
#include "service/codec/wire/wire_reader.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

constexpr int kBatchDepth = 1;

// Appends the elements of a packed or unpacked `unsigned_keys` field to `indices`.
absl::Status ReadUnsignedKeys(RopeView payload, int64_t max_keys, std::vector<int32_t>& indices) {
  for (uint64_t value = 0; !payload.empty();) {
    if (!ReadVarint(payload, value)) return MakeMalformedMessageError();
    if (std::ssize(indices) == max_keys) {
      return MakeInvalidArgumentError("unsigned_keys has more than ", max_keys,
                                      " elements; expected at most one for each key");
    }
    indices.push_back(static_cast<int32_t>(value));
  }
  return absl::OkStatus();
}

// Appends to `failure` the key and the `unit` (row or sample) of the first element of `tensor` that
// does not fit in int32. `strides` is nullopt if all keys have the same number of elements.
absl::Status AppendElementLocation(const absl::Status& failure, const TensorDecoder& tensor,
                                   const Batch& batch, const std::optional<Array<int32_t>>& strides,
                                   const char* unit, Allocator& allocator) {
  const absl::StatusOr<DecodedIds> wide_tensor = tensor.ToIds(/*narrow=*/false, allocator);
  const auto* elements =
      wide_tensor.ok() ? std::get_if<Array<int64_t>>(&wide_tensor->values) : nullptr;
  const int64_t key_count = std::ssize(batch.keys);
  if (elements == nullptr || key_count == 0) return failure;
  if (strides && (batch.ranks < 1 || std::ssize(*strides) / key_count < batch.ranks)) {
    return failure;
  }

  int64_t index =
      std::ranges::find_if_not(*elements, std::in_range<int32_t, int64_t>) - elements->begin();
  for (int64_t key = 0; key < key_count; ++key) {
    const int32_t* key_strides = strides ? strides->data() + key * batch.ranks : nullptr;
    const int64_t size = strides
                             ? std::accumulate(key_strides, key_strides + batch.ranks, int64_t{0})
                             : std::ssize(*elements) / key_count;
    if (index < size) {
      return MakeLocatedError(failure.message(), " (", KeyLabel{batch.keys[key]}, ", ",
                              RowLabel{index, unit}, ")");
    }
    index -= std::max<int64_t>(size, 0);
  }
  return failure;
}

// The Tensor fields of one Batch.
struct BatchTensorDecoders {
  TensorDecoder lengths, values, weights, strides, inverse_indices;

  // Ignores any other field.
  absl::Status Merge(const Field& field, Allocator& allocator) {
    const auto merge = [&](const char* name, TensorDecoder& tensor) {
      const absl::Status status = tensor.Merge(field.payload, kBatchDepth + 1, allocator);
      return status.ok() ? status : PrependContext(status, name, ": ");
    };
    switch (field.tag) {
      case DelimitedTag(v1::Batch::kLengthsFieldNumber):
        return merge("lengths", lengths);
      case DelimitedTag(v1::Batch::kValuesFieldNumber):
        return merge("values", values);
      case DelimitedTag(v1::Batch::kWeightsFieldNumber):
        return merge("weights", weights);
      case DelimitedTag(v1::Batch::kStridesFieldNumber):
        return merge("strides", strides);
      case DelimitedTag(v1::Batch::kInverseIndicesFieldNumber):
        return merge("inverse_indices", inverse_indices);
      default:
        return absl::OkStatus();
    }
  }

  // Rejects sparse tensors if `options` says so, and resolves shared ranges.
  absl::Status ResolveStorage(const BatchDecoderOptions& options) {
    for (const auto& [name, tensor] : {std::pair{"lengths", &lengths},
                                       {"values", &values},
                                       {"weights", &weights},
                                       {"strides", &strides},
                                       {"inverse_indices", &inverse_indices}}) {
      if (options.reject_sparse && tensor->sparse()) {
        return MakeInvalidArgumentError(name, ": only a reply's tensors may have gaps");
      }
      if (options.shared == nullptr) continue;
      const absl::Status status = tensor->ResolveSharedRange(*options.shared);
      if (!status.ok()) return PrependContext(status, name, ": ");
    }
    return absl::OkStatus();
  }

  absl::Status DecodeInto(Batch& batch, bool narrow_ids, Allocator& allocator) const {
    absl::Status status;
    const auto store = [&](const char* name, auto decoded, auto& destination) {
      if (decoded.ok()) {
        destination = *std::move(decoded);
      } else {
        status.Update(PrependContext(decoded.status(), name, ": "));
      }
    };
    DecodedIds ids{};
    store("values", values.ToIds(narrow_ids, allocator), ids);
    batch.values = std::move(ids.values);
    batch.id_type = ids.type;
    if (weights.present()) store("weights", weights.ToFloats(allocator), batch.weights);
    if (strides.present()) store("strides", strides.ToInt32s(allocator), batch.strides);
    SP_RETURN_IF_ERROR(status);

    store("lengths", lengths.ToInt32s(allocator), batch.lengths);
    if (!status.ok()) {
      return AppendElementLocation(status, lengths, batch, batch.strides, "row", allocator);
    }
    if (inverse_indices.present()) {
      store("inverse_indices", inverse_indices.ToInt32s(allocator), batch.inverse_indices);
    }
    if (!status.ok()) {
      return AppendElementLocation(status, inverse_indices, batch, {}, "sample", allocator);
    }
    return status;
  }
};

}  // namespace

absl::Status SetIntegerTensors(const IntegerTensors& tensors, Allocator& allocator, Batch& batch) {
  const auto make_decoder = [](const std::optional<Integers>& tensor) {
    return tensor ? TensorDecoder(*tensor) : TensorDecoder();
  };
  const BatchTensorDecoders decoders{.lengths = TensorDecoder(tensors.lengths),
                                     .values = TensorDecoder(tensors.values),
                                     .strides = make_decoder(tensors.strides),
                                     .inverse_indices = make_decoder(tensors.inverse_indices)};
  return decoders.DecodeInto(batch, /*narrow_ids=*/false, allocator);
}

absl::StatusOr<Batch> BatchDecoder::Decode(RopeView message) {
  WireReader reader(message, kBatchDepth);
  const Keys* predicted_keys = key_lists_.SkipPredictedKeys(reader);
  bool has_keys = predicted_keys != nullptr && !predicted_keys->empty();
  BatchTensorDecoders tensors;
  std::optional<int64_t> batch_size;
  int64_t ranks = 0;
  std::vector<int32_t> unsigned_keys;
  for (Field field; reader.Next(field);) {
    if (field.tag == kKeyFieldTag) {
      predicted_keys = nullptr;
      has_keys = true;
    } else if (field.tag == VarintTag(v1::Batch::kBatchSizeFieldNumber)) {
      batch_size = static_cast<int64_t>(field.value);
    } else if (field.tag == VarintTag(v1::Batch::kRanksFieldNumber)) {
      ranks = static_cast<int64_t>(field.value);
    } else if (field.tag == VarintTag(v1::Batch::kUnsignedKeysFieldNumber) ||
               field.tag == DelimitedTag(v1::Batch::kUnsignedKeysFieldNumber)) {
      SP_RETURN_IF_ERROR(ReadUnsignedKeys(field.payload, options_.limits.max_keys, unsigned_keys));
    } else {
      SP_RETURN_IF_ERROR(tensors.Merge(field, allocator_));
    }
  }
  SP_RETURN_IF_ERROR(reader.status());

  if (has_keys) {
    SP_ASSIGN_OR_RETURN(previous_keys_,
                        predicted_keys != nullptr ? *predicted_keys : key_lists_.ReadKeys(message));
  }
  Batch batch{.keys = previous_keys_,
              .batch_size = batch_size,
              .ranks = ranks == 0 ? 1 : ranks,
              .unsigned_keys = std::move(unsigned_keys)};
  SP_RETURN_IF_ERROR(tensors.ResolveStorage(options_));
  SP_RETURN_IF_ERROR(tensors.DecodeInto(batch, options_.narrow_ids, allocator_));
  if (!has_keys && !CanInheritKeys(batch, previous_keys_)) batch.keys = previous_keys_ = Keys();
  return batch;
}

}  // namespace sparseprep
