// A new stage needs a FillStage overload. Omitting it does not compile.
#include "service/codec/plan_encoder.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <variant>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "service/codec/wire/rope.h"
#include "sparseprep/result.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

void SetLists(const PerKey<std::vector<int64_t>>& lists,
              google::protobuf::Map<std::string, v1::Int64List>& map) {
  for (const auto& [key, list] : lists) map[key].mutable_values()->Add(list.begin(), list.end());
}

template <class Message>
void SetKeys(const std::vector<std::string>& keys, Message& message) {
  for (const std::string& key : keys) message.add_keys(key);
}

void SetGroups(const std::vector<std::vector<std::string>>& groups,
               google::protobuf::RepeatedPtrField<v1::KeyList>& messages) {
  for (const std::vector<std::string>& group : groups) SetKeys(group, *messages.Add());
}

void SetFeatures(const std::vector<Feature>& features,
                 google::protobuf::RepeatedPtrField<v1::Feature>& messages);

void FillKind(std::monostate /*default_kind*/, v1::Feature& /*message*/) {}
void FillKind(const feature::Ids& /*ids*/, v1::Feature& message) { message.mutable_ids(); }
void FillKind(const feature::Hex& /*hex*/, v1::Feature& message) { message.mutable_hex(); }

void FillKind(const feature::Text& text, v1::Feature& message) {
  message.mutable_text()->set_separator(text.separator);
}

void FillKind(const feature::Buckets& buckets, v1::Feature& message) {
  message.mutable_buckets()->mutable_boundaries()->Add(buckets.boundaries.begin(),
                                                       buckets.boundaries.end());
}

void FillKind(const feature::Vocabulary& vocabulary, v1::Feature& message) {
  v1::Feature::Vocabulary& tokens = *message.mutable_vocabulary();
  if (const auto* strings = std::get_if<std::vector<std::string>>(&vocabulary.tokens)) {
    tokens.mutable_strings()->Add(strings->begin(), strings->end());
  } else {
    const auto& integers = std::get<std::vector<int64_t>>(vocabulary.tokens);
    tokens.mutable_integers()->Add(integers.begin(), integers.end());
  }
}

void FillKind(const feature::Cross& cross, v1::Feature& message) {
  SetFeatures(cross.inputs, *message.mutable_cross()->mutable_inputs());
  message.mutable_cross()->set_salt(cross.salt);
}

void SetFeatures(const std::vector<Feature>& features,
                 google::protobuf::RepeatedPtrField<v1::Feature>& messages) {
  for (const Feature& source : features) {
    v1::Feature& message = *messages.Add();
    message.set_key(source.key);
    if (source.column) message.set_column(*source.column);
    std::visit([&](const auto& kind) { FillKind(kind, message); }, source.kind);
  }
}

void FillStage(const Extract& extract, v1::Stage& stage) {
  v1::Extract& message = *stage.mutable_extract();
  SetFeatures(extract.features, *message.mutable_features());
  message.mutable_weights()->insert(extract.weights.begin(), extract.weights.end());
}

void FillStage(const Merge& merge, v1::Stage& stage) {
  v1::Merge& message = *stage.mutable_merge();
  if (merge.pad_to) message.set_pad_to(*merge.pad_to);
}

void FillStage(const Expand& /*expand*/, v1::Stage& stage) { stage.mutable_expand(); }

void FillStage(const Dedup& dedup, v1::Stage& stage) {
  v1::Dedup& message = *stage.mutable_dedup();
  SetGroups(dedup.groups, *message.mutable_groups());
  if (dedup.keys) SetKeys(*dedup.keys, *message.mutable_keys());
}

void FillStage(const Unique& unique, v1::Stage& stage) {
  v1::Unique& message = *stage.mutable_unique();
  SetGroups(unique.groups, *message.mutable_groups());
  if (unique.keys) SetKeys(*unique.keys, *message.mutable_keys());
}

void FillStage(const Drop& drop, v1::Stage& stage) {
  v1::Drop& message = *stage.mutable_drop();
  message.mutable_ids()->Add(drop.ids.begin(), drop.ids.end());
  if (drop.keys) SetKeys(*drop.keys, *message.mutable_keys());
}

void FillStage(const Select& select, v1::Stage& stage) {
  v1::Select& message = *stage.mutable_select();
  SetKeys(select.keys, message);
  message.mutable_sources()->Add(select.sources.begin(), select.sources.end());
}

// The engine's enums have the same numeric values as the proto's.
void FillStage(const Truncate& truncate, v1::Stage& stage) {
  v1::Truncate& message = *stage.mutable_truncate();
  if (const auto* limits = std::get_if<PerKey<int64_t>>(&truncate.limit)) {
    message.mutable_limits()->insert(limits->begin(), limits->end());
  } else {
    message.set_limit(std::get<int64_t>(truncate.limit));
  }
  message.set_keep(static_cast<v1::Truncate::Keep>(truncate.keep));
}

void FillStage(const Hash& hash, v1::Stage& stage) {
  v1::Hash& message = *stage.mutable_hash();
  if (hash.keys) SetKeys(*hash.keys, *message.mutable_keys());
  message.set_method(static_cast<v1::Hash::Method>(hash.method));
  message.set_salt(hash.salt);
  message.mutable_salts()->insert(hash.salts.begin(), hash.salts.end());
  message.set_reserve(hash.reserve);
}

void FillStage(const Bounds& bounds, v1::Stage& stage) {
  v1::Bounds& message = *stage.mutable_bounds();
  message.set_on_error(static_cast<v1::Bounds::OnError>(bounds.on_error));
  if (bounds.keys) SetKeys(*bounds.keys, *message.mutable_keys());
}

void FillStage(const Partition& partition, v1::Stage& stage) {
  static_assert(kPerIdOutputCount == 2, "Encode the Partition option of the new per-id output.");
  v1::Partition& message = *stage.mutable_partition();
  message.set_shards(partition.shards);
  message.set_by(static_cast<v1::Partition::By>(partition.by));
  message.set_out_of_range(static_cast<v1::Partition::OutOfRange>(partition.out_of_range));
  SetLists(partition.boundaries, *message.mutable_boundaries());
  message.mutable_total_blocks()->insert(partition.total_blocks.begin(),
                                         partition.total_blocks.end());
  SetLists(partition.placement, *message.mutable_placement());
  message.set_keep_ids(partition.keep_ids);
  message.set_positions(partition.positions);
  message.set_permutation(partition.permutation);
  message.mutable_keep_ids_keys()->Add(partition.keep_ids_keys.begin(),
                                       partition.keep_ids_keys.end());
  message.mutable_data_parallel()->Add(partition.data_parallel.begin(),
                                       partition.data_parallel.end());
}

// Sorts map entries, whose order otherwise differs between processes.
std::string SerializeDeterministically(const v1::Plan& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream output(&stream);
    output.SetSerializationDeterministic(true);
    std::ignore = message.ByteSizeLong();
    message.SerializeWithCachedSizes(&output);
  }
  return bytes;
}

int ComputeStageRevision(const Stage& stage) {
  if (const auto* select = std::get_if<Select>(&stage)) return select->sources.empty() ? 0 : 1;
  if (const auto* partition = std::get_if<Partition>(&stage)) {
    return partition->keep_ids_keys.empty() ? 0 : 1;
  }
  if (const auto* hash = std::get_if<Hash>(&stage)) {
    return hash->salts.empty() && hash->reserve == 0 ? 0 : 2;
  }
  if (const auto* bounds = std::get_if<Bounds>(&stage)) return bounds->keys ? 2 : 0;
  if (const auto* dedup = std::get_if<Dedup>(&stage)) return dedup->keys ? 2 : 0;
  const bool is_newer_stage = std::holds_alternative<Extract>(stage) ||
                              std::holds_alternative<Drop>(stage) ||
                              std::holds_alternative<Unique>(stage);
  return is_newer_stage ? 2 : 0;
}

}  // namespace

Array<char> EncodePlan(const Plan& plan) {
  v1::Plan message;
  message.mutable_tables()->insert(plan.tables.begin(), plan.tables.end());
  for (const Stage& stage : plan.stages) {
    std::visit([&](const auto& op) { FillStage(op, *message.add_stages()); }, stage);
  }
  SetGroups(plan.aligned, *message.mutable_aligned());
  return ToRope(SerializeDeterministically(message)).front();
}

int ComputePlanRevision(const Plan& plan) {
  int revision = plan.aligned.empty() ? 0 : 2;
  for (const Stage& stage : plan.stages) revision = std::max(revision, ComputeStageRevision(stage));
  return revision;
}

}  // namespace sparseprep
