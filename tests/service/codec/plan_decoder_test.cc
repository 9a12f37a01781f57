#include "service/codec/plan_decoder.h"

#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "service/codec/plan_limits.h"
#include "tests/service/messages.h"

namespace sparseprep::test {
namespace {

using Names = std::vector<std::string>;

absl::StatusOr<Plan> DecodeStage(const std::string& text, const RequestLimits& limits = {}) {
  return DecodePlan(ParseRequest("plan {stages {" + text + "}}").SerializeAsString(), limits);
}

template <class T>
T DecodeStageAs(const std::string& text) {
  return std::get<T>(DecodeStage(text).value().stages.at(0));
}

TEST(PlanDecoder, DecodesDedupGroups) {
  EXPECT_TRUE(DecodeStageAs<Dedup>("dedup {}").groups.empty());
  EXPECT_EQ(DecodeStageAs<Dedup>("dedup {groups {keys: ['b', 'a']} groups {keys: 'c'}}").groups,
            std::vector({Names{"b", "a"}, Names{"c"}}));
}

TEST(PlanDecoder, PreservesSelectKeyOrder) {
  EXPECT_EQ(DecodeStageAs<Select>("select {keys: ['b', 'a']}").keys, Names({"b", "a"}));
}

TEST(PlanDecoder, DecodesGlobalOrPerKeyTruncateLimit) {
  const auto global = DecodeStageAs<Truncate>("truncate {limit: 0}");
  EXPECT_EQ(std::get<int64_t>(global.limit), 0);
  EXPECT_EQ(global.keep, Truncate::Keep::kFirst);
  const auto per_key =
      DecodeStageAs<Truncate>("truncate {limits {key: 'a' value: 5} keep: KEEP_LAST}");
  EXPECT_EQ(std::get<PerKey<int64_t>>(per_key.limit), (PerKey<int64_t>{{"a", 5}}));
  EXPECT_EQ(per_key.keep, Truncate::Keep::kLast);
  // On the wire an empty map equals an absent one. It must not be decoded as a limit of 0.
  EXPECT_TRUE(std::get<PerKey<int64_t>>(DecodeStageAs<Truncate>("truncate {}").limit).empty());
}

TEST(PlanDecoder, DistinguishesEmptyHashKeysFromAbsent) {
  const auto defaults = DecodeStageAs<Hash>("hash {}");
  EXPECT_FALSE(defaults.keys);
  EXPECT_EQ(defaults.method, Hash::Method::kMix);
  EXPECT_EQ(DecodeStageAs<Hash>("hash {keys {}}").keys, Names());
  const auto all_options =
      DecodeStageAs<Hash>("hash {keys {keys: 'a'} method: METHOD_MODULO salt: 0xFFFFFFFFFFFFFFFF}");
  EXPECT_EQ(all_options.keys, Names{"a"});
  EXPECT_EQ(all_options.method, Hash::Method::kModulo);
  EXPECT_EQ(all_options.salt, UINT64_MAX);
}

TEST(PlanDecoder, DecodesEveryBoundsAction) {
  using enum Bounds::OnError;
  EXPECT_EQ(DecodeStageAs<Bounds>("bounds {}").on_error, kReject);
  EXPECT_EQ(DecodeStageAs<Bounds>("bounds {on_error: ON_ERROR_DROP}").on_error, kDrop);
  EXPECT_EQ(DecodeStageAs<Bounds>("bounds {on_error: ON_ERROR_ZERO}").on_error, kZero);
}

TEST(PlanDecoder, PreservesPlacementOrder) {
  const auto partition =
      DecodeStageAs<Partition>("partition {placement {key: 'a' value {values: [3, 0]}}}");
  EXPECT_EQ(partition.placement.at("a"), std::vector<int64_t>({3, 0}));
}

TEST(PlanDecoder, DistinguishesAFeatureReferenceFromAColumn) {
  const auto extract = DecodeStageAs<Extract>(
      "extract {features {cross {inputs {key: 'a'} inputs {key: 'a' column: '' ids {}} salt: 3}}}");
  const auto& cross = std::get<feature::Cross>(extract.features.at(0).kind);
  EXPECT_EQ(cross.salt, 3);
  EXPECT_TRUE(std::holds_alternative<std::monostate>(cross.inputs.at(0).kind));
  EXPECT_FALSE(cross.inputs.at(0).column);
  EXPECT_TRUE(std::holds_alternative<feature::Ids>(cross.inputs.at(1).kind));
  EXPECT_EQ(cross.inputs.at(1).column, "");
}

TEST(PlanDecoder, LimitsFeatureCountAndNames) {
  const auto decode = [](const std::string& features) {
    return DecodeStage("extract {" + features + "}", {.max_keys = 2, .max_name_bytes = 3}).status();
  };
  EXPECT_EQ(decode("features {key: 'abc'} features {cross {inputs {} inputs {column: 'abc'}}}"),
            absl::OkStatus());
  EXPECT_EQ(decode("features {} features {} features {}"),
            absl::ResourceExhaustedError("plan: more features than the limit of 2 keys"));
  EXPECT_EQ(decode("features {key: 'abcd'}"),
            absl::ResourceExhaustedError("plan: feature 0: key has 4 bytes; the limit is 3"));
  EXPECT_EQ(decode("features {} features {cross {inputs {column: 'abcd'}}}"),
            absl::ResourceExhaustedError("plan: feature 1: column has 4 bytes; the limit is 3"));
}

TEST(PlanDecoder, LimitsCrossDepthAndInputCount) {
  std::string feature;
  for (int depth = 1; depth <= kMaxCrossDepth + 1; ++depth) {
    feature.insert(0, "cross {inputs {").append("}}");
    EXPECT_EQ(DecodeStage("extract {features {" + feature + "}}").ok(), depth <= kMaxCrossDepth);
  }
  v1::ProcessRequest request;
  v1::Feature::Cross& cross =
      *request.mutable_plan()->add_stages()->mutable_extract()->add_features()->mutable_cross();
  while (cross.inputs_size() <= kMaxPlanCrossInputs) cross.add_inputs();
  EXPECT_EQ(DecodePlan(request.SerializeAsString()).status(),
            absl::ResourceExhaustedError("plan: more cross inputs than the limit of 262144"));
}

TEST(PlanDecoder, InvalidOptionErrorsIncludeStageIndex) {
  const std::vector<std::pair<std::string, std::string>> invalid_cases = {
      {"truncate {keep: 2}", "truncate.keep has the unknown value 2"},
      {"truncate {keep: -1}", "truncate.keep has the unknown value -1"},
      {"truncate {limit: 0 limits {key: 'a'}}", "truncate has both limit and limits; set only one"},
      {"hash {method: 2}", "hash.method has the unknown value 2"},
      {"bounds {on_error: 3}", "bounds.on_error has the unknown value 3"},
      {"extract {features {key: 'a' vocabulary {strings: 'x' integers: 1}}}",
       "feature \"a\": vocabulary has both strings and integers; set only one"},
  };
  for (const auto& [text, message] : invalid_cases) {
    EXPECT_EQ(DecodeStage(text).status(), absl::InvalidArgumentError("stage 0: " + message));
  }
}

}  // namespace
}  // namespace sparseprep::test
