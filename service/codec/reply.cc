#include "service/codec/reply.h"

#include <optional>
#include <ranges>
#include <utility>

#include "core/base/status.h"
#include "service/codec/batch_encoder.h"
#include "service/codec/key_health_fields.h"
#include "service/codec/per_id_fields.h"
#include "service/codec/tensor/tensor_encoder.h"
#include "service/codec/wire/wire_writer.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

WireWriter EncodeResultBatch(const Result& result, TensorEncoder& tensors) {
  const Batch& batch = result.batch;
  WireWriter message;
  tensors.AddLengths(
      message, v1::Batch::kLengthsFieldNumber,
      result.narrow_lengths ? StoredLengths(*result.narrow_lengths) : StoredLengths(batch.lengths));
  tensors.AddIntegers(message, v1::Batch::kValuesFieldNumber, batch.values, batch.id_type);
  if (batch.weights) tensors.AddFloats(message, v1::Batch::kWeightsFieldNumber, *batch.weights);
  if (batch.batch_size) message.AddVarint(v1::Batch::kBatchSizeFieldNumber, *batch.batch_size);
  if (batch.strides) {
    tensors.AddIntegers(message, v1::Batch::kStridesFieldNumber, *batch.strides, IdType::kInt32);
  }
  if (batch.strides || batch.ranks != 1) {
    message.AddVarint(v1::Batch::kRanksFieldNumber, batch.ranks);
  }
  if (batch.inverse_indices) {
    tensors.AddIntegers(message, v1::Batch::kInverseIndicesFieldNumber, *batch.inverse_indices,
                        IdType::kInt64);
  }
  for (const int32_t key : batch.unsigned_keys) {
    message.AddVarint(v1::Batch::kUnsignedKeysFieldNumber, key);
  }
  AddKeyFields(batch.keys, message);
  return message;
}

WireWriter EncodeShard(const Shard& shard, TensorEncoder& tensors) {
  WireWriter message;
  message.AddVarint(v1::Shard::kRowsFieldNumber, shard.rows);
  message.AddVarint(v1::Shard::kIdsFieldNumber, shard.ids);
  if (shard.keys) {
    tensors.AddIntegers(message, v1::Shard::kKeysFieldNumber, *shard.keys, IdType::kInt32);
  }
  return message;
}

void AddKeyHealthFields(const KeyHealth& key, WireWriter& message) {
  for (const auto& [number, count] : kKeyHealthFields) {
    if (key.*count != 0) message.AddVarint(number, key.*count);
  }
}

WireWriter EncodeHealth(const Health& health) {
  using Message = v1::Health;
  WireWriter message;
  message.AddVarint(Message::kIdsDroppedFieldNumber, health.ids_dropped);
  message.AddVarint(Message::kIdsZeroedFieldNumber, health.ids_zeroed);
  message.AddVarint(Message::kIdsTruncatedFieldNumber, health.ids_truncated);
  if (health.dedup_ratio) message.AddDouble(Message::kDedupRatioFieldNumber, *health.dedup_ratio);
  if (health.shard_imbalance) {
    message.AddDouble(Message::kShardImbalanceFieldNumber, *health.shard_imbalance);
  }
  if (health.unique_ratio) {
    message.AddDouble(Message::kUniqueRatioFieldNumber, *health.unique_ratio);
  }
  for (const KeyHealth& key : health.keys) {
    message.AddNestedMessage(Message::kKeysFieldNumber, [&] { AddKeyHealthFields(key, message); });
  }
  return message;
}

WireWriter EncodeTiming(const StageTime& time) {
  WireWriter message;
  message.AddString(v1::Timing::kStageFieldNumber, time.stage);
  message.AddDouble(v1::Timing::kSecondsFieldNumber, time.seconds);
  return message;
}

void AddStatsFields(std::span<const StageTime> timings, const Health& health, WireWriter& reply) {
  for (const StageTime& time : timings) {
    reply.AddMessage(v1::ProcessResponse::kTimingsFieldNumber, EncodeTiming(time));
  }
  reply.AddMessage(v1::ProcessResponse::kHealthFieldNumber, EncodeHealth(health));
}

}  // namespace

absl::StatusOr<Rope> EncodeReply(const Result& result, std::span<const StageTime> timings,
                                 TensorFormat format, Allocator& allocator, SharedOutput* shared) {
  using Response = v1::ProcessResponse;
  const IdType id_type = result.batch.id_type;
  TensorEncoder tensors(format, allocator, shared);
  WireWriter reply;
  // The tensors precede the keys and shards, so that a client that scans the fields for large ones
  // can stop before those, which may number thousands.
  reply.AddMessage(Response::kBatchFieldNumber, EncodeResultBatch(result, tensors));
  for (const auto& [output, field_number] : std::views::zip(kPerIdOutputs, kPerIdFieldNumbers)) {
    if (const std::optional<Integers>& tensor = result.*output.tensor) {
      tensors.AddIntegers(reply, field_number, *tensor, id_type);
    }
  }
  if (result.offsets) {
    tensors.AddIntegers(reply, Response::kOffsetsFieldNumber, *result.offsets, IdType::kInt32);
    tensors.AddIntegers(reply, Response::kIdsPerKeyFieldNumber, *result.ids_per_key,
                        IdType::kInt32);
  }
  if (result.reverse_indices) {
    tensors.AddIntegers(reply, Response::kReverseIndicesFieldNumber, *result.reverse_indices,
                        id_type);
  }
  if (result.original_lengths) {
    tensors.AddIntegers(reply, Response::kOriginalLengthsFieldNumber, *result.original_lengths,
                        IdType::kInt32);
  }
  for (const Shard& shard : result.shards) {
    reply.AddMessage(Response::kShardsFieldNumber, EncodeShard(shard, tensors));
  }
  AddStatsFields(timings, result.health, reply);
  reply.AddVarint(Response::kPlanRevisionFieldNumber, kPlanRevision);
  SP_RETURN_IF_ERROR(tensors.status());
  return std::move(reply).Finish();
}

std::string EncodeReplyStats(std::span<const StageTime> timings, const Health& health) {
  WireWriter reply;
  AddStatsFields(timings, health, reply);
  return Flatten(*std::move(reply).Finish());  // It fails only for a message of 2 GiB.
}

}  // namespace sparseprep
