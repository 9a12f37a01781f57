// A new stage needs a ToStage overload and a case in DecodeStage. Omitting either does not compile.
#include "service/codec/plan_decoder.h"

#include <ranges>
#include <utility>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "service/codec/key_lists.h"
#include "service/codec/plan_limits.h"
#include "service/codec/wire/wire_reader.h"
#include "sparseprep/result.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

// The engine's enums have the same numeric values as the proto's, from 0 to `kLast`.
template <auto kLast>
absl::StatusOr<decltype(kLast)> ToEnum(const char* field, int value) {
  if (value >= 0 && value <= static_cast<int>(kLast)) return static_cast<decltype(kLast)>(value);
  return MakeInvalidArgumentError(field, " has the unknown value ", value);
}

template <class Message>
std::vector<std::string> CopyKeys(const Message& message) {
  return {message.keys().begin(), message.keys().end()};
}

// Returns the optional `keys` field of a stage.
template <class Message>
std::optional<std::vector<std::string>> CopyOptionalKeys(const Message& stage) {
  return stage.has_keys() ? std::optional(CopyKeys(stage.keys())) : std::nullopt;
}

std::vector<std::vector<std::string>> CopyGroups(
    const google::protobuf::RepeatedPtrField<v1::KeyList>& groups) {
  return {std::from_range, std::views::transform(groups, CopyKeys<v1::KeyList>)};
}

PerKey<std::vector<int64_t>> ToLists(const google::protobuf::Map<std::string, v1::Int64List>& map) {
  PerKey<std::vector<int64_t>> lists;
  for (const auto& [key, list] : map) lists[key].assign(list.values().begin(), list.values().end());
  return lists;
}

absl::StatusOr<std::vector<Feature>> DecodeFeatures(
    const google::protobuf::RepeatedPtrField<v1::Feature>& messages);

absl::StatusOr<Feature::Kind> DecodeVocabulary(const v1::Feature::Vocabulary& vocabulary) {
  const auto& strings = vocabulary.strings();
  const auto& integers = vocabulary.integers();
  if (integers.empty()) {
    return feature::Vocabulary{std::vector<std::string>(strings.begin(), strings.end())};
  }
  if (!strings.empty()) {
    return MakeInvalidArgumentError("vocabulary has both strings and integers; set only one");
  }
  return feature::Vocabulary{std::vector<int64_t>(integers.begin(), integers.end())};
}

absl::StatusOr<Feature::Kind> DecodeFeatureKind(const v1::Feature& message) {
  switch (message.kind_case()) {
    case v1::Feature::kIds:
      return feature::Ids{};
    case v1::Feature::kText:
      return feature::Text{std::string(message.text().separator())};
    case v1::Feature::kHex:
      return feature::Hex{};
    case v1::Feature::kBuckets: {
      const auto& boundaries = message.buckets().boundaries();
      return feature::Buckets{{boundaries.begin(), boundaries.end()}};
    }
    case v1::Feature::kVocabulary:
      return DecodeVocabulary(message.vocabulary());
    case v1::Feature::kCross: {
      SP_ASSIGN_OR_RETURN(std::vector<Feature> inputs, DecodeFeatures(message.cross().inputs()));
      return feature::Cross{.inputs = std::move(inputs), .salt = message.cross().salt()};
    }
    case v1::Feature::KIND_NOT_SET:
      break;
  }
  return std::monostate();
}

absl::StatusOr<std::vector<Feature>> DecodeFeatures(
    const google::protobuf::RepeatedPtrField<v1::Feature>& messages) {
  std::vector<Feature> features;
  features.reserve(messages.size());
  for (const v1::Feature& message : messages) {
    Feature& decoded = features.emplace_back(Feature{.key = std::string(message.key())});
    if (message.has_column()) decoded.column = message.column();
    absl::StatusOr<Feature::Kind> kind = DecodeFeatureKind(message);
    if (!kind.ok()) return PrependContext(kind.status(), "feature ", Quote(decoded.key), ": ");
    decoded.kind = *std::move(kind);
  }
  return features;
}

absl::StatusOr<Stage> ToStage(const v1::Extract& extract) {
  Extract stage{.weights = {extract.weights().begin(), extract.weights().end()}};
  SP_ASSIGN_OR_RETURN(stage.features, DecodeFeatures(extract.features()));
  return stage;
}

Stage ToStage(const v1::Merge& merge) {
  return Merge{.pad_to = merge.has_pad_to() ? std::optional(merge.pad_to()) : std::nullopt};
}

Stage ToStage(const v1::Expand& /*expand*/) { return Expand{}; }

Stage ToStage(const v1::Dedup& dedup) {
  return Dedup{.groups = CopyGroups(dedup.groups()), .keys = CopyOptionalKeys(dedup)};
}

Stage ToStage(const v1::Unique& unique) {
  return Unique{.groups = CopyGroups(unique.groups()), .keys = CopyOptionalKeys(unique)};
}

Stage ToStage(const v1::Drop& drop) {
  return Drop{.ids = {drop.ids().begin(), drop.ids().end()}, .keys = CopyOptionalKeys(drop)};
}

Stage ToStage(const v1::Select& select) {
  return Select{.keys = CopyKeys(select), .sources = {std::from_range, select.sources()}};
}

absl::StatusOr<Stage> ToStage(const v1::Truncate& truncate) {
  Truncate stage{.limit = PerKey<int64_t>(truncate.limits().begin(), truncate.limits().end())};
  if (truncate.has_limit()) {
    if (!truncate.limits().empty()) {
      return MakeInvalidArgumentError("truncate has both limit and limits; set only one");
    }
    stage.limit = truncate.limit();
  }
  SP_ASSIGN_OR_RETURN(stage.keep, ToEnum<Truncate::Keep::kLast>("truncate.keep", truncate.keep()));
  return stage;
}

absl::StatusOr<Stage> ToStage(const v1::Hash& hash) {
  Hash stage{.keys = CopyOptionalKeys(hash),
             .salt = hash.salt(),
             .salts = {hash.salts().begin(), hash.salts().end()},
             .reserve = hash.reserve()};
  SP_ASSIGN_OR_RETURN(stage.method, ToEnum<Hash::Method::kModulo>("hash.method", hash.method()));
  return stage;
}

absl::StatusOr<Stage> ToStage(const v1::Bounds& bounds) {
  Bounds stage{.keys = CopyOptionalKeys(bounds)};
  SP_ASSIGN_OR_RETURN(stage.on_error,
                      ToEnum<Bounds::OnError::kZero>("bounds.on_error", bounds.on_error()));
  return stage;
}

absl::StatusOr<Stage> ToStage(const v1::Partition& partition) {
  static_assert(kPerIdOutputCount == 2, "Decode the Partition option of the new per-id output.");
  Partition stage{
      .shards = partition.shards(),
      .boundaries = ToLists(partition.boundaries()),
      .total_blocks = {partition.total_blocks().begin(), partition.total_blocks().end()},
      .placement = ToLists(partition.placement()),
      .keep_ids = partition.keep_ids(),
      .positions = partition.positions(),
      .permutation = partition.permutation(),
      .keep_ids_keys = {std::from_range, partition.keep_ids_keys()},
      .data_parallel = {std::from_range, partition.data_parallel()},
  };
  SP_ASSIGN_OR_RETURN(stage.by, ToEnum<Partition::By::kModulo>("partition.by", partition.by()));
  SP_ASSIGN_OR_RETURN(stage.out_of_range, ToEnum<Partition::OutOfRange::kSpread>(
                                              "partition.out_of_range", partition.out_of_range()));
  return stage;
}

// The encoder's std::visit requires a proto field for every alternative of Stage. This pragma then
// requires a case for every such field, whatever the build's warning flags are.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
absl::StatusOr<Stage> DecodeStage(const v1::Stage& stage) {
  switch (stage.op_case()) {
    case v1::Stage::kMerge:
      return ToStage(stage.merge());
    case v1::Stage::kExpand:
      return ToStage(stage.expand());
    case v1::Stage::kDedup:
      return ToStage(stage.dedup());
    case v1::Stage::kSelect:
      return ToStage(stage.select());
    case v1::Stage::kTruncate:
      return ToStage(stage.truncate());
    case v1::Stage::kHash:
      return ToStage(stage.hash());
    case v1::Stage::kBounds:
      return ToStage(stage.bounds());
    case v1::Stage::kPartition:
      return ToStage(stage.partition());
    case v1::Stage::kExtract:
      return ToStage(stage.extract());
    case v1::Stage::kDrop:
      return ToStage(stage.drop());
    case v1::Stage::kUnique:
      return ToStage(stage.unique());
    case v1::Stage::OP_NOT_SET:
      break;
  }
  return MakeInvalidArgumentError("has no op, or one that this server does not know");
}
#pragma GCC diagnostic pop

// The message matches the engine's error for its own shard limit.
absl::Status CheckShardCount(const Plan& plan, int64_t limit) {
  const Partition* partition =
      plan.stages.empty() ? nullptr : std::get_if<Partition>(&plan.stages.back());
  if (partition == nullptr || partition->shards <= limit) return absl::OkStatus();
  return MakeInvalidArgumentError("stage ", plan.stages.size() - 1, " (partition): shards is ",
                                  partition->shards, "; expected 1 to ", limit);
}

}  // namespace

absl::StatusOr<Plan> DecodePlan(const std::string& plan_fields, const RequestLimits& limits) {
  SP_RETURN_IF_ERROR(CheckPlanLimits(plan_fields, limits));
  v1::ProcessRequest request;
  if (!request.ParseFromString(plan_fields)) {
    return PrependContext(MakeMalformedMessageError(), "plan: ");
  }
  const v1::Plan& message = request.plan();
  Plan plan{.tables = {message.tables().begin(), message.tables().end()},
            .aligned = CopyGroups(message.aligned())};
  for (const v1::Stage& stage : message.stages()) {
    absl::StatusOr<Stage> decoded = DecodeStage(stage);
    if (!decoded.ok()) return PrependContext(decoded.status(), "stage ", plan.stages.size(), ": ");
    plan.stages.push_back(*std::move(decoded));
  }
  return plan;
}

absl::StatusOr<Program> CompileProgram(const ProgramSource& source, const RequestLimits& limits) {
  SP_ASSIGN_OR_RETURN(const Plan plan, DecodePlan(source.plan_fields, limits));
  SP_RETURN_IF_ERROR(CheckShardCount(plan, limits.max_shards));
  const bool takes_tables = !plan.stages.empty() && std::holds_alternative<Extract>(plan.stages[0]);
  const KeyListLabels& labels = takes_tables ? kTableLabels : kBatchLabels;
  const absl::StatusOr<Keys> keys = ParseKeys(source.key_fields, labels);
  if (!keys.ok()) return PrependLocation(keys.status(), BatchLabel{0, labels.message}, ": ");
  return Program::Compile(plan, *keys);
}

}  // namespace sparseprep
