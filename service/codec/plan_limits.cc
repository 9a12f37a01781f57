#include "service/codec/plan_limits.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "service/codec/wire/wire_reader.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

// Calls `visit` with the payload of each field `number` of `message`, until it returns an error.
template <class Visitor>
absl::Status ForEachField(RopeView message, int number, Visitor visit) {
  // With depth 0 the reader accepts all that the parser does, so no field goes uncounted.
  WireReader reader(message, /*depth=*/0);
  for (Field field; reader.Next(field);) {
    if (field.tag == DelimitedTag(number)) SP_RETURN_IF_ERROR(visit(field.payload));
  }
  return absl::OkStatus();
}

template <class... Parts>
absl::Status MakeLimitError(const Parts&... parts) {
  return absl::ResourceExhaustedError(absl::StrCat("plan: ", parts...));
}

class PlanChecker {
 public:
  explicit PlanChecker(const RequestLimits& limits) : limits_(limits) {}

  int64_t stage_count() const { return stage_count_; }

  absl::Status CheckStage(RopeView stage) {
    ++stage_count_;
    return ForEachField(stage, v1::Stage::kExtractFieldNumber, [&](RopeView extract) {
      return ForEachField(extract, v1::Extract::kFeaturesFieldNumber, [&](RopeView feature) {
        if (++feature_count_ > limits_.max_keys) {
          return MakeLimitError("more features than the limit of ", limits_.max_keys, " keys");
        }
        return CheckFeature(feature, /*cross_depth=*/0);
      });
    });
  }

 private:
  absl::Status CheckFeature(RopeView feature, int cross_depth) {
    if (cross_depth > kMaxCrossDepth) {
      return MakeInvalidArgumentError("plan: crosses are nested more than ", kMaxCrossDepth,
                                      " deep");
    }
    SP_RETURN_IF_ERROR(CheckName(feature, v1::Feature::kKeyFieldNumber, "key"));
    SP_RETURN_IF_ERROR(CheckName(feature, v1::Feature::kColumnFieldNumber, "column"));
    return ForEachField(feature, v1::Feature::kCrossFieldNumber, [&](RopeView cross) {
      return ForEachField(cross, v1::Feature::Cross::kInputsFieldNumber, [&](RopeView input) {
        if (++cross_input_count_ > kMaxPlanCrossInputs) {
          return MakeLimitError("more cross inputs than the limit of ", kMaxPlanCrossInputs);
        }
        return CheckFeature(input, cross_depth + 1);
      });
    });
  }

  absl::Status CheckName(RopeView feature, int number, const char* field_name) const {
    return ForEachField(feature, number, [&](RopeView name) {
      if (std::cmp_less_equal(name.size(), limits_.max_name_bytes)) return absl::OkStatus();
      return MakeLimitError("feature ", feature_count_ - 1, ": ", field_name, " has ", name.size(),
                            " bytes; the limit is ", limits_.max_name_bytes);
    });
  }

  const RequestLimits& limits_;
  int64_t stage_count_ = 0;
  int64_t feature_count_ = 0;
  int64_t cross_input_count_ = 0;
};

}  // namespace

absl::Status CheckPlanLimits(const std::string& plan_fields, const RequestLimits& limits) {
  PlanChecker checker(limits);
  const auto check_plan = [&](RopeView plan) {
    return ForEachField(plan, v1::Plan::kStagesFieldNumber,
                        [&](RopeView stage) { return checker.CheckStage(stage); });
  };
  const RopeView request{std::span<const char>(plan_fields)};
  SP_RETURN_IF_ERROR(ForEachField(request, v1::ProcessRequest::kPlanFieldNumber, check_plan));
  if (checker.stage_count() <= limits.max_stages) return absl::OkStatus();
  return MakeLimitError(checker.stage_count(), " stages are more than the limit of ",
                        limits.max_stages);
}

}  // namespace sparseprep
