// Resolves the features of `extract` to columns and converters. The engine runs the result before
// any row step; `hash` and `truncate` may add to it.
#include <algorithm>
#include <memory>
#include <set>
#include <type_traits>
#include <utility>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/extract/cross_column.h"
#include "core/extract/extract_plan.h"
#include "core/stages/key_groups.h"

namespace sparseprep {
namespace {

using FeaturePlanPointer = std::shared_ptr<const FeaturePlan>;

// Returns whether an input of a cross may refer to another key.
bool IsBareName(const Feature& input) {
  return std::holds_alternative<std::monostate>(input.kind) && !input.column;
}

class FeatureCompiler {
 public:
  FeatureCompiler(std::span<const Feature> features, const KeyIndex& keys, const KeyIndex& columns)
      : features_(features),
        keys_(keys),
        columns_(columns),
        plans_(features.size()),
        is_started_(features.size()) {}

  // `depth` counts the crosses that are being compiled.
  absl::StatusOr<FeaturePlanPointer> CompileKey(int32_t key, int depth) {
    if (plans_[key]) return plans_[key];
    if (is_started_[key]) {
      return MakeInvalidArgumentError("its crosses form a cycle through key ",
                                      Quote(features_[key].key));
    }
    is_started_[key] = true;
    SP_ASSIGN_OR_RETURN(plans_[key], Compile(features_[key], key, depth));
    return plans_[key];
  }

  absl::StatusOr<int32_t> FindColumn(const std::string& name) const {
    if (const std::optional<int32_t> column = columns_.Find(name)) return *column;
    return MakeInvalidArgumentError("the table lacks column ", Quote(name));
  }

 private:
  // `key` is the key that `feature` defines, or is an input of.
  absl::StatusOr<FeaturePlanPointer> Compile(const Feature& feature, int32_t key, int depth) {
    return std::visit(
        [&]<class Kind>(const Kind& kind) {
          if constexpr (std::is_same_v<Kind, feature::Cross>) {
            return CompileCross(feature, kind, key, depth);
          } else if constexpr (std::is_same_v<Kind, std::monostate>) {
            return CompileColumn(feature, CreateConverter(feature::Ids{}));
          } else {
            return CompileColumn(feature, CreateConverter(kind));
          }
        },
        feature.kind);
  }

  absl::StatusOr<FeaturePlanPointer> CompileColumn(const Feature& feature,
                                                   absl::StatusOr<ConverterPointer> converter) {
    FeaturePlan plan;
    SP_ASSIGN_OR_RETURN(plan.converter, std::move(converter));
    SP_ASSIGN_OR_RETURN(plan.column, FindColumn(feature.column.value_or(feature.key)));
    if (const auto* text = std::get_if<feature::Text>(&feature.kind))
      plan.separator = text->separator;
    return std::make_shared<const FeaturePlan>(std::move(plan));
  }

  absl::StatusOr<FeaturePlanPointer> CompileCross(const Feature& feature,
                                                  const feature::Cross& cross, int32_t key,
                                                  int depth) {
    if (feature.column)
      return MakeInvalidArgumentError("a cross has no column; list it as an input");
    if (cross.inputs.size() < 2) {
      return MakeInvalidArgumentError("a cross has ", cross.inputs.size(),
                                      " inputs; expected at least 2");
    }
    // Each level adds at least one column, so the same limit bounds the recursion.
    FeaturePlan plan{.salt = cross.salt, .column_count = 0};
    for (const Feature& input : cross.inputs) {
      if (depth >= kMaxCrossInputs || plan.column_count > kMaxCrossInputs) break;
      const int32_t input_key = IsBareName(input) ? keys_.Find(input.key).value_or(key) : key;
      SP_ASSIGN_OR_RETURN(plan.inputs.emplace_back(), input_key != key
                                                          ? CompileKey(input_key, depth + 1)
                                                          : Compile(input, key, depth + 1));
      plan.column_count += plan.inputs.back()->column_count;
    }
    if (depth >= kMaxCrossInputs || plan.column_count > kMaxCrossInputs) {
      return MakeInvalidArgumentError("a cross has more than ", kMaxCrossInputs,
                                      " inputs, counting those of the crosses within it");
    }
    return std::make_shared<const FeaturePlan>(std::move(plan));
  }

  std::span<const Feature> features_;
  const KeyIndex& keys_;
  const KeyIndex& columns_;
  std::vector<FeaturePlanPointer> plans_;
  std::vector<bool> is_started_;
};

std::vector<Feature> ListDefaultFeatures(const Extract& extract, const Keys& columns) {
  std::set<std::string_view> weight_columns;
  for (const auto& [key, column] : extract.weights) weight_columns.insert(column);
  std::vector<Feature> features;
  for (const std::string& name : columns) {
    if (!weight_columns.contains(name)) features.push_back({.key = name});
  }
  return features;
}

// Calls `visit(feature, key)` for each feature and each input of a cross. `key` is the name of the
// feature at the top level.
template <class Visit>
void ForEachFeature(const Extract& extract, Visit visit) {
  std::vector<const Feature*> pending;
  for (const Feature& top_level : extract.features) {
    for (pending.push_back(&top_level); !pending.empty();) {
      const Feature& feature = *pending.back();
      pending.pop_back();
      visit(feature, top_level.key);
      if (const auto* cross = std::get_if<feature::Cross>(&feature.kind)) {
        for (size_t i = cross->inputs.size(); i-- > 0;) pending.push_back(&cross->inputs[i]);
      }
    }
  }
}

}  // namespace

std::optional<std::vector<std::string>> ListRequiredColumns(const Extract& extract) {
  if (extract.features.empty()) return std::nullopt;
  std::set<std::string_view> keys;
  for (const Feature& feature : extract.features) keys.insert(feature.key);
  std::set<std::string_view> seen;
  std::vector<std::string> columns;
  const auto add = [&](const std::string& column) {
    if (seen.insert(column).second) columns.push_back(column);
  };
  ForEachFeature(extract, [&](const Feature& feature, const std::string& key) {
    const bool is_reference =
        IsBareName(feature) && feature.key != key && keys.contains(feature.key);
    if (is_reference || std::holds_alternative<feature::Cross>(feature.kind)) return;
    add(feature.column ? *feature.column : feature.key);
  });
  for (const auto& [key, column] : extract.weights) add(column);
  return columns;
}

absl::Status CompileStage(const Extract& extract, CompileContext& context) {
  if (context.stage_index != 0) return MakeInvalidArgumentError("extract may only come first");
  auto plan = std::make_shared<ExtractPlan>();
  plan->reads_all_columns = extract.features.empty();
  const std::vector<Feature> default_features = plan->reads_all_columns
                                                    ? ListDefaultFeatures(extract, context.keys())
                                                    : std::vector<Feature>();
  const std::span<const Feature> features =
      plan->reads_all_columns ? default_features : extract.features;
  std::vector<std::string> names;
  for (const Feature& feature : features) names.push_back(feature.key);
  plan->keys = context.request_keys = Keys(std::move(names));
  SP_ASSIGN_OR_RETURN(context.key_index, KeyIndex::Create(plan->keys));

  SP_ASSIGN_OR_RETURN(const auto weights, context.ResolvePerKeyOption("weights", extract.weights));
  FeatureCompiler compiler(features, context.key_index, context.compiled.input_keys);
  const auto compile_key = [&](int32_t key) -> absl::Status {
    ExtractedKeyPlan& key_plan = plan->key_plans.emplace_back();
    SP_ASSIGN_OR_RETURN(key_plan.feature, compiler.CompileKey(key, /*depth=*/0));
    if (weights[key] == nullptr) return absl::OkStatus();
    SP_ASSIGN_OR_RETURN(key_plan.weight_column, compiler.FindColumn(*weights[key]));
    return absl::OkStatus();
  };
  for (int32_t key = 0; key < std::ssize(features); ++key) {
    const absl::Status status = compile_key(key);
    if (!status.ok()) return PrependLocation(status, KeyLabel{plan->keys[key]}, ": ");
  }

  SP_ASSIGN_OR_RETURN(context.aligned_groups,
                      context.ResolveKeyGroups("aligned", context.plan.aligned));
  plan->groups = AddUngroupedKeys(context.aligned_groups, features.size());
  context.can_fuse_with_extract.assign(features.size(), true);
  context.compiled.output_plan.keys.assign(features.size(), {});
  context.compiled.extract_plan = std::move(plan);
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Extract& extract) {
  // A feature's plan and converter, and a token's copy and its entry in a hash map.
  constexpr size_t kBytesPerFeature = 512;
  constexpr size_t kBytesPerToken = 112;
  StageFootprint footprint{.key_count = std::ssize(extract.features)};
  ForEachFeature(extract, [&](const Feature& feature, const std::string& /*key*/) {
    size_t& bytes = footprint.option_bytes;
    bytes += kBytesPerFeature + feature.key.size();
    if (const auto* buckets = std::get_if<feature::Buckets>(&feature.kind)) {
      bytes += buckets->boundaries.size() * sizeof(double);
    }
    const auto* vocabulary = std::get_if<feature::Vocabulary>(&feature.kind);
    if (vocabulary == nullptr) return;
    bytes += kBytesPerToken *
             std::visit([](const auto& tokens) { return tokens.size(); }, vocabulary->tokens);
    if (const auto* strings = std::get_if<std::vector<std::string>>(&vocabulary->tokens)) {
      for (const std::string& token : *strings) bytes += token.size();
    }
  });
  return footprint;
}

}  // namespace sparseprep
