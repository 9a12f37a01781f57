#include "tests/support/cases.h"

#include <algorithm>
#include <bit>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace sparseprep::test {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

// Python's None is serialized as null, and is equivalent to an absent field.
bool HasField(const Json& object, const char* field) {
  return object.contains(field) && !object[field].is_null();
}

// Returns the enumerator whose value is the index of the field in `names`. Default: the first.
template <class Enum>
Enum ReadEnum(const Json& object, const char* field, const Names& names) {
  const std::string name = object.value(field, names[0]);
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw std::invalid_argument(std::string(field) + " cannot be " + name);
  return static_cast<Enum>(found - names.begin());
}

// Returns the elements of a list, or of a list of lists, in order.
template <class T>
std::vector<T> Flatten(const Json& list) {
  std::vector<T> items;
  for (const Json& entry : list) {
    // Iterating over a JSON number yields that number once.
    for (const Json& item : entry) items.push_back(item.get<T>());
  }
  items.shrink_to_fit();  // Lets a sanitizer detect out-of-bounds reads.
  return items;
}

template <class T>
PerKey<T> ReadPerKey(const Json& object, const char* field) {
  PerKey<T> values;
  if (!HasField(object, field)) return values;
  for (const auto& entry : object[field].items()) values[entry.key()] = entry.value().get<T>();
  return values;
}

std::optional<int64_t> ReadOptional(const Json& object, const char* field) {
  if (!HasField(object, field)) return std::nullopt;
  return object[field].get<int64_t>();
}

Dedup ReadDedup(const Json& json) {
  return HasField(json, "groups") ? Dedup{.groups = json["groups"].get<std::vector<Names>>()}
                                  : Dedup{};
}

Truncate ReadTruncate(const Json& json) {
  Truncate stage{.keep = ReadEnum<Truncate::Keep>(json, "keep", {"first", "last"})};
  if (json.at("limit").is_object()) {
    stage.limit = ReadPerKey<int64_t>(json, "limit");
  } else {
    stage.limit = json["limit"].get<int64_t>();
  }
  return stage;
}

Hash ReadHash(const Json& json) {
  Hash stage{.method = ReadEnum<Hash::Method>(json, "method", {"mix", "modulo"}),
             .salt = json.value("salt", uint64_t{0})};
  if (HasField(json, "keys")) stage.keys = json["keys"].get<Names>();
  return stage;
}

Bounds ReadBounds(const Json& json) {
  return {.on_error = ReadEnum<Bounds::OnError>(json, "on_error", {"reject", "drop", "zero"})};
}

Partition ReadPartition(const Json& json) {
  return {
      .shards = json.at("shards").get<int64_t>(),
      .by = ReadEnum<Partition::By>(json, "by", {"block", "modulo"}),
      .out_of_range = ReadEnum<Partition::OutOfRange>(json, "out_of_range", {"reject", "spread"}),
      .boundaries = ReadPerKey<std::vector<int64_t>>(json, "boundaries"),
      .total_blocks = ReadPerKey<int64_t>(json, "total_blocks"),
      .placement = ReadPerKey<std::vector<int64_t>>(json, "placement"),
      .keep_ids = json.value("keep_ids", false),
      .positions = json.value("positions", false),
      .permutation = json.value("permutation", false)};
}

// Reads only the features that have no options.
Extract ReadExtract(const Json& json) {
  const std::vector<Feature::Kind> kinds = {feature::Ids{}, feature::Text{}, feature::Hex{}};
  Extract stage;
  for (const Json& entry : json.at("features")) {
    stage.features.push_back(
        {.key = entry.at("key").get<std::string>(),
         .kind = kinds[ReadEnum<size_t>(entry, "kind", {"Ids", "Text", "Hex"})]});
  }
  return stage;
}

Stage ReadStage(const Json& json) {
  const auto op = json.at("op").get<std::string>();
  if (op == "extract") return ReadExtract(json);
  if (op == "merge") return Merge{.pad_to = ReadOptional(json, "pad_to")};
  if (op == "expand") return Expand{};
  if (op == "dedup") return ReadDedup(json);
  if (op == "select") return Select{.keys = json.at("keys").get<Names>()};
  if (op == "truncate") return ReadTruncate(json);
  if (op == "hash") return ReadHash(json);
  if (op == "bounds") return ReadBounds(json);
  if (op == "partition") return ReadPartition(json);
  if (op == "drop") return Drop{.ids = json.at("ids").get<std::vector<int64_t>>()};
  if (op == "unique") return Unique{};
  throw std::invalid_argument("unknown stage " + op);
}

Plan ReadPlan(const Json& json) {
  Plan plan{.tables = ReadPerKey<int64_t>(json, "tables"),
            .aligned = json.value("aligned", std::vector<Names>())};
  for (const Json& stage : json.at("stages")) plan.stages.push_back(ReadStage(stage));
  return plan;
}

Batch ReadBatch(const Json& json) {
  Batch batch{.keys = Keys(json.at("keys").get<Names>()),
              .lengths = Array(Flatten<int32_t>(json.at("lengths"))),
              .batch_size = ReadOptional(json, "batch_size")};
  if (json.at("dtype").get<std::string>() == "int32") {
    batch.id_type = IdType::kInt32;
    batch.values = Array(Flatten<int32_t>(json.at("values")));
  } else {
    batch.values = Array(Flatten<int64_t>(json.at("values")));
  }
  if (json.contains("weights")) batch.weights = Array(Flatten<float>(json["weights"]));
  if (json.contains("strides")) {
    batch.strides = Array(Flatten<int32_t>(json["strides"]));
    batch.ranks = std::ssize(*batch.strides) / std::ssize(batch.keys);
  }
  if (json.contains("inverse_indices")) {
    batch.inverse_indices = Array(Flatten<int32_t>(json["inverse_indices"]));
  }
  return batch;
}

void AppendIntegers(const Json& list, std::vector<int64_t>& items) {
  for (const Json& item : list) items.push_back(item.get<int64_t>());
}

Tensors ReadExpected(const Json& json) {
  Tensors tensors;
  const Json& shards = json.at("expect");
  if (shards.at(0).contains("weights")) tensors.weight_bits.emplace();
  if (shards.at(0).contains("positions")) tensors.positions.emplace();
  for (const Json& shard : shards) {
    tensors.rows_per_shard.push_back(std::ssize(shard.at("lengths")));
    tensors.ids_per_shard.push_back(std::ssize(shard.at("values")));
    AppendIntegers(shard.at("lengths"), tensors.lengths);
    AppendIntegers(shard.at("values"), tensors.values);
    if (tensors.positions) AppendIntegers(shard.at("positions"), *tensors.positions);
    if (!tensors.weight_bits) continue;
    for (const float weight : Flatten<float>(shard.at("weights"))) {
      tensors.weight_bits->push_back(std::bit_cast<uint32_t>(weight));
    }
  }
  if (json.contains("permutation")) tensors.permutation = Flatten<int64_t>(json["permutation"]);
  return tensors;
}

}  // namespace

Plan ParsePlan(std::string_view json) { return ReadPlan(Json::parse(std::string(json))); }

std::vector<Case> LoadCases(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::vector<Case> cases;
  for (std::string line; std::getline(file, line);) {
    const Json json = Json::parse(line);
    Request request{.plan = ReadPlan(json.at("plan"))};
    for (const Json& batch : json.at("batches")) request.batches.push_back(ReadBatch(batch));
    cases.push_back({json.at("name").get<std::string>(), std::move(request), ReadExpected(json)});
  }
  return cases;
}

}  // namespace sparseprep::test
