#include "service/codec/reply_decoder.h"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "service/codec/batch_decoder.h"
#include "service/codec/batch_encoder.h"
#include "service/codec/key_health_fields.h"
#include "service/codec/per_id_fields.h"
#include "service/codec/tensor/tensor_decoder.h"
#include "service/codec/wire/wire_reader.h"
#include "sparseprep/program.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

using Response = v1::ProcessResponse;

constexpr uint32_t DoubleTag(int number) { return Tag(number, WireType::kFixed64); }

double ToDouble(const Field& field) {
  double value = 0;
  field.payload.CopyTo(&value);
  return value;
}

absl::Status ReadShard(RopeView message, Shard& shard, Allocator& allocator, SharedInput* shared) {
  TensorDecoder keys;
  WireReader reader(message, /*depth=*/1);
  for (Field field; reader.Next(field);) {
    if (field.tag == VarintTag(v1::Shard::kRowsFieldNumber)) {
      shard.rows = static_cast<int64_t>(field.value);
    } else if (field.tag == VarintTag(v1::Shard::kIdsFieldNumber)) {
      shard.ids = static_cast<int64_t>(field.value);
    } else if (field.tag == DelimitedTag(v1::Shard::kKeysFieldNumber)) {
      SP_RETURN_IF_ERROR(keys.Merge(field.payload, /*depth=*/2, allocator));
    }
  }
  if (keys.present()) {
    if (shared != nullptr) SP_RETURN_IF_ERROR(keys.ResolveSharedRange(*shared));
    SP_ASSIGN_OR_RETURN(shard.keys, keys.ToInt32s(allocator));
  }
  return reader.status();
}

absl::Status ReadKeyHealth(RopeView message, KeyHealth& key) {
  WireReader reader(message, /*depth=*/2);
  for (Field field; reader.Next(field);) {
    for (const auto& [number, count] : kKeyHealthFields) {
      if (field.tag == VarintTag(number)) key.*count = static_cast<int64_t>(field.value);
    }
  }
  return reader.status();
}

absl::Status ReadHealth(RopeView message, Health& health) {
  WireReader reader(message, /*depth=*/1);
  for (Field field; reader.Next(field);) {
    if (field.tag == VarintTag(v1::Health::kIdsDroppedFieldNumber)) {
      health.ids_dropped = static_cast<int64_t>(field.value);
    } else if (field.tag == VarintTag(v1::Health::kIdsZeroedFieldNumber)) {
      health.ids_zeroed = static_cast<int64_t>(field.value);
    } else if (field.tag == VarintTag(v1::Health::kIdsTruncatedFieldNumber)) {
      health.ids_truncated = static_cast<int64_t>(field.value);
    } else if (field.tag == DoubleTag(v1::Health::kDedupRatioFieldNumber)) {
      health.dedup_ratio = ToDouble(field);
    } else if (field.tag == DoubleTag(v1::Health::kShardImbalanceFieldNumber)) {
      health.shard_imbalance = ToDouble(field);
    } else if (field.tag == DoubleTag(v1::Health::kUniqueRatioFieldNumber)) {
      health.unique_ratio = ToDouble(field);
    } else if (field.tag == DelimitedTag(v1::Health::kKeysFieldNumber)) {
      if (std::ssize(health.keys) == kMaxKeys) {
        return MakeInvalidArgumentError("health.keys has more than ", kMaxKeys, " elements");
      }
      SP_RETURN_IF_ERROR(ReadKeyHealth(field.payload, health.keys.emplace_back()));
    }
  }
  return reader.status();
}

absl::Status ReadTiming(RopeView message, Reply::Timing& timing) {
  WireReader reader(message, /*depth=*/1);
  for (Field field; reader.Next(field);) {
    if (field.tag == DelimitedTag(v1::Timing::kStageFieldNumber)) {
      timing.stage.clear();
      field.payload.AppendTo(timing.stage);
    } else if (field.tag == DoubleTag(v1::Timing::kSecondsFieldNumber)) {
      timing.seconds = ToDouble(field);
    }
  }
  return reader.status();
}

class ReplyDecoder {
 public:
  ReplyDecoder(Allocator& allocator, SharedInput* shared)
      : allocator_(allocator), shared_(shared) {}

  absl::Status ReadField(const Field& field) {
    switch (field.tag) {
      case DelimitedTag(Response::kBatchFieldNumber):
        if (batch_) return MakeInvalidArgumentError("the reply has more than one batch");
        batch_ = field.payload;
        return absl::OkStatus();
      case DelimitedTag(Response::kShardsFieldNumber):
        if (std::ssize(reply_.result.shards) == kMaxShards) {
          return MakeInvalidArgumentError("too many shards");
        }
        return ReadShard(field.payload, reply_.result.shards.emplace_back(), allocator_, shared_);
      case DelimitedTag(Response::kTimingsFieldNumber):
        return ReadTiming(field.payload, reply_.timings.emplace_back());
      case DelimitedTag(Response::kHealthFieldNumber):
        return ReadHealth(field.payload, reply_.result.health);
      case VarintTag(Response::kPlanRevisionFieldNumber):
        plan_revision_ = static_cast<int>(field.value);
        return absl::OkStatus();
      case DelimitedTag(Response::kOffsetsFieldNumber):
        return offsets_.Merge(field.payload, /*depth=*/1, allocator_);
      case DelimitedTag(Response::kIdsPerKeyFieldNumber):
        return ids_per_key_.Merge(field.payload, /*depth=*/1, allocator_);
      case DelimitedTag(Response::kReverseIndicesFieldNumber):
        return reverse_indices_.Merge(field.payload, /*depth=*/1, allocator_);
      case DelimitedTag(Response::kOriginalLengthsFieldNumber):
        return original_lengths_.Merge(field.payload, /*depth=*/1, allocator_);
      default:
        return ReadPerIdOutput(field);
    }
  }

  int plan_revision() const { return plan_revision_; }

  absl::StatusOr<Reply> Finish(bool narrow_ids, const Keys& expected_keys) && {
    if (!batch_) return MakeInvalidArgumentError("the reply has no batch");
    if (shared_ != nullptr) {
      for (TensorDecoder& tensor : per_id_outputs_) {
        SP_RETURN_IF_ERROR(tensor.ResolveSharedRange(*shared_));
      }
      for (TensorDecoder* tensor :
           {&offsets_, &ids_per_key_, &reverse_indices_, &original_lengths_}) {
        SP_RETURN_IF_ERROR(tensor->ResolveSharedRange(*shared_));
      }
    }
    Result& result = reply_.result;
    BatchDecoder batch_decoder(allocator_, {.shared = shared_, .narrow_ids = narrow_ids});
    SP_ASSIGN_OR_RETURN(const Rope key_fields, EncodeKeys(expected_keys).Finish());
    batch_decoder.CacheKeys(Flatten(key_fields), expected_keys);
    SP_ASSIGN_OR_RETURN(result.batch, batch_decoder.Decode(*batch_));
    for (const auto& [output, tensor] : std::views::zip(kPerIdOutputs, per_id_outputs_)) {
      SP_ASSIGN_OR_RETURN(result.*output.tensor, DecodePerIdOutput(result.batch.values, tensor));
    }
    if (offsets_.present() || ids_per_key_.present()) {
      SP_ASSIGN_OR_RETURN(result.offsets, offsets_.ToInt32s(allocator_));
      SP_ASSIGN_OR_RETURN(result.ids_per_key, ids_per_key_.ToInt32s(allocator_));
    }
    SP_ASSIGN_OR_RETURN(result.reverse_indices,
                        DecodePerIdOutput(result.batch.values, reverse_indices_));
    if (original_lengths_.present()) {
      SP_ASSIGN_OR_RETURN(result.original_lengths, original_lengths_.ToInt32s(allocator_));
    }
    return std::move(reply_);
  }

 private:
  // Ignores `field` unless it is a per-id output.
  absl::Status ReadPerIdOutput(const Field& field) {
    for (const auto& [field_number, tensor] :
         std::views::zip(kPerIdFieldNumbers, per_id_outputs_)) {
      if (field.tag == DelimitedTag(field_number)) {
        return tensor.Merge(field.payload, /*depth=*/1, allocator_);
      }
    }
    return absl::OkStatus();
  }

  // Decodes `tensor` at the storage width of `values`.
  absl::StatusOr<std::optional<Integers>> DecodePerIdOutput(const Integers& values,
                                                            const TensorDecoder& tensor) const {
    if (!tensor.present()) return std::nullopt;
    if (std::holds_alternative<Array<int32_t>>(values)) return tensor.ToInt32s(allocator_);
    const absl::StatusOr<DecodedIds> ids = tensor.ToIds(/*narrow=*/false, allocator_);
    SP_RETURN_IF_ERROR(ids.status());
    if (ids->type != IdType::kInt64) {
      return MakeInvalidArgumentError("a per-id output's dtype differs from that of values");
    }
    return ids->values;
  }

  Allocator& allocator_;
  SharedInput* shared_;
  Reply reply_;
  std::optional<RopeView> batch_;
  std::array<TensorDecoder, kPerIdOutputCount> per_id_outputs_;
  TensorDecoder offsets_, ids_per_key_, reverse_indices_, original_lengths_;
  int plan_revision_ = 0;
};

absl::Status CheckSize(std::string_view name, size_t size, size_t expected) {
  if (size == expected) return absl::OkStatus();
  return MakeInvalidArgumentError(std::string(name), " has ", size, " elements; expected ",
                                  expected);
}

// Checks that the tensors' sizes match the shards, so that slicing them by shard is safe.
absl::Status CheckSizes(const Result& result) {
  const Batch& batch = result.batch;
  if (!batch.batch_size || *batch.batch_size < 0) {
    return MakeInvalidArgumentError("the reply has no batch size");
  }
  if (result.shards.empty()) return MakeInvalidArgumentError("the reply has no shards");
  const auto is_valid_count = [](int64_t count) { return std::in_range<uint32_t>(count); };
  const auto is_valid_key_index = [&](int32_t key) {
    return static_cast<size_t>(key) < batch.keys.size();
  };
  if (!std::ranges::all_of(batch.unsigned_keys, is_valid_key_index)) {
    return MakeInvalidArgumentError("unsigned_keys has a key index that is out of range");
  }
  if (result.reverse_indices.has_value() != result.original_lengths.has_value()) {
    return MakeInvalidArgumentError(
        "the reply has only one of reverse_indices and original_lengths");
  }
  size_t row_count = 0;
  size_t id_count = 0;
  size_t key_count = 0;
  for (const Shard& shard : result.shards) {
    if (!is_valid_count(shard.rows) || !is_valid_count(shard.ids)) {
      return MakeInvalidArgumentError("a shard has ", shard.rows, " rows and ", shard.ids, " ids");
    }
    if (shard.keys && !std::ranges::all_of(*shard.keys, is_valid_key_index)) {
      return MakeInvalidArgumentError("a shard has a key index that is out of range");
    }
    row_count += shard.rows;
    id_count += shard.ids;
    key_count += shard.keys ? shard.keys->size() : batch.keys.size();
  }
  absl::Status status = CheckSize("lengths", batch.lengths.size(), row_count);
  status.Update(CheckSize("values", Size(batch.values), id_count));
  if (batch.weights) status.Update(CheckSize("weights", batch.weights->size(), id_count));
  for (const PerIdOutput& output : kPerIdOutputs) {
    if (const std::optional<Integers>& tensor = result.*output.tensor) {
      status.Update(CheckSize(output.name, Size(*tensor), id_count));
    }
  }
  if (result.offsets) {
    status.Update(CheckSize("offsets", result.offsets->size(), row_count + result.shards.size()));
    status.Update(CheckSize("ids_per_key", result.ids_per_key->size(), key_count));
  }
  if (!result.health.keys.empty()) {
    status.Update(CheckSize("health.keys", result.health.keys.size(), batch.keys.size()));
  }
  if (batch.strides) {
    if (!is_valid_count(batch.ranks)) return MakeInvalidArgumentError("ranks is ", batch.ranks);
    status.Update(CheckSize("strides", batch.strides->size(), batch.keys.size() * batch.ranks));
  }
  if (batch.inverse_indices) {
    if (!is_valid_count(*batch.batch_size)) {
      return MakeInvalidArgumentError("batch_size is ", *batch.batch_size);
    }
    status.Update(CheckSize("inverse_indices", batch.inverse_indices->size(),
                            batch.keys.size() * *batch.batch_size));
  }
  return status;
}

}  // namespace

absl::StatusOr<Reply> DecodeReply(const Rope& reply, Allocator& allocator,
                                  const ReplyDecoderOptions& options) {
  ReplyDecoder decoder(allocator, options.shared);
  WireReader reader(RopeView(reply), /*depth=*/0);
  for (Field field; reader.Next(field);) SP_RETURN_IF_ERROR(decoder.ReadField(field));
  SP_RETURN_IF_ERROR(reader.status());
  const int plan_revision = decoder.plan_revision();
  SP_ASSIGN_OR_RETURN(Reply decoded,
                      std::move(decoder).Finish(options.narrow_ids, options.expected_keys));
  SP_RETURN_IF_ERROR(CheckSizes(decoded.result));
  if (plan_revision < options.min_plan_revision) {
    // The client prepends the server's address to this message.
    return absl::UnimplementedError(
        "ignores an option of this plan, because it is an older release; upgrade the server");
  }
  return decoded;
}

}  // namespace sparseprep
