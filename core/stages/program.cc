#include "sparseprep/program.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <variant>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/simd/tiny_keys.h"
#include "core/stages/compile_context.h"

namespace sparseprep {
namespace {

StageFootprint EstimateStageFootprint(const Stage& stage) {
  return std::visit([](const auto& options) { return EstimateFootprint(options); }, stage);
}

// Returns the maximum key count at any point in the plan.
int64_t ComputeMaxKeyCount(const Plan& plan, const Keys& keys) {
  int64_t key_count = std::ssize(keys);
  for (const Stage& stage : plan.stages) {
    key_count = std::max(key_count, EstimateStageFootprint(stage).key_count);
  }
  return key_count;
}

absl::Status CheckPlanLimits(const Plan& plan, const Keys& keys) {
  if (std::ssize(plan.stages) > kMaxStages) {
    return MakeInvalidArgumentError("the plan has ", plan.stages.size(), " stages; the limit is ",
                                    kMaxStages);
  }
  if (std::ssize(keys) > kMaxKeys) {
    return MakeLocatedError(BatchLabel{0}, ": has ", keys.size(), " keys; the limit is ", kMaxKeys);
  }
  const int64_t key_count = ComputeMaxKeyCount(plan, keys);
  if (key_count > kMaxKeys) {
    return MakeInvalidArgumentError("the plan selects ", key_count, " keys; the limit is ",
                                    kMaxKeys);
  }
  if (key_count * std::ssize(plan.stages) > kMaxKeysTimesStages) {
    return MakeInvalidArgumentError("the plan has ", plan.stages.size(), " stages for ", key_count,
                                    " keys; the limit for their product is ", kMaxKeysTimesStages);
  }
  for (const auto& [name, row_count] : plan.tables) {
    if (row_count < 1) {
      return MakeLocatedError("tables: ", KeyLabel{name}, " has ", row_count,
                              " rows; expected at least 1");
    }
  }
  return absl::OkStatus();
}

// Returns whether `stage` keeps CompileContext::can_fuse_with_extract up to date.
bool TracksFusionWithExtract(const Stage& stage) {
  return std::holds_alternative<Merge>(stage) || std::holds_alternative<Expand>(stage) ||
         std::holds_alternative<Truncate>(stage) || std::holds_alternative<Hash>(stage) ||
         std::holds_alternative<Drop>(stage) || std::holds_alternative<Bounds>(stage);
}

// Apart from key names and its `option_bytes`, a stage stores at most a KeyPlan and a few small
// allocations per key.
size_t EstimateBytes(const Plan& plan, const Keys& keys) {
  size_t bytes_per_stage = 256 + ComputeMaxKeyCount(plan, keys) * (sizeof(KeyPlan) + 256);
  for (const std::string& name : keys) bytes_per_stage += name.size();
  size_t bytes = (plan.stages.size() + 1) * bytes_per_stage;
  for (const Stage& stage : plan.stages) bytes += EstimateStageFootprint(stage).option_bytes;
  return bytes;
}

std::vector<int64_t> ListPassThroughLimits(const Program::CompiledPlan& compiled) {
  const OutputPlan& plan = compiled.output_plan;
  if (compiled.extract_plan || !compiled.row_steps.empty() || !compiled.aligned_groups.empty() ||
      plan.shards.size() > 1 || plan.has_placement || plan.per_id_outputs.any() ||
      std::ranges::any_of(plan.keys, &KeyPlan::ChangesIds)) {
    return {};
  }
  std::vector<int64_t> limits;
  limits.reserve(plan.keys.size());
  for (const KeyPlan& key : plan.keys) limits.push_back(key.GetRejectLimit().value_or(kNoIdLimit));
  return limits;
}

}  // namespace

std::optional<int64_t> CompileContext::FindTableRowCount(size_t key) const {
  const auto table = plan.tables.find(keys()[key]);
  if (table == plan.tables.end()) return std::nullopt;
  return table->second;
}

absl::StatusOr<int64_t> CompileContext::RequireTableRowCount(size_t key) const {
  if (const std::optional<int64_t> row_count = FindTableRowCount(key)) return *row_count;
  return MakeLocatedError(KeyLabel{keys()[key]}, " needs its row count in tables");
}

std::string CompileContext::FormatErrorPrefix() const {
  const std::string_view name =
      std::visit([](const auto& stage) { return stage.kName; }, plan.stages[stage_index]);
  return absl::StrCat("stage ", stage_index, " (", std::string(name), "): ");
}

absl::StatusOr<int32_t> CompileContext::ResolveKeyIndex(std::string_view option,
                                                        std::string_view name) const {
  if (const std::optional<int32_t> key = key_index.Find(name)) return *key;
  return MakeLocatedError(std::string(option), " names ", KeyLabel{name},
                          ", which the batch lacks");
}

absl::StatusOr<std::vector<int32_t>> CompileContext::ResolveKeyIndices(
    std::string_view option, std::span<const std::string> names) const {
  std::vector<int32_t> key_indices;
  for (const std::string& name : names) {
    SP_ASSIGN_OR_RETURN(key_indices.emplace_back(), ResolveKeyIndex(option, name));
  }
  std::vector<int32_t> sorted = key_indices;
  std::ranges::sort(sorted);
  if (const auto duplicate = std::ranges::adjacent_find(sorted); duplicate != sorted.end()) {
    return MakeLocatedError(std::string(option), " names ", KeyLabel{keys()[*duplicate]}, " twice");
  }
  return key_indices;
}

absl::StatusOr<std::vector<int32_t>> CompileContext::ResolveKeysOption(
    const std::optional<std::vector<std::string>>& names) const {
  if (names) return ResolveKeyIndices("keys", *names);
  std::vector<int32_t> key_indices(keys().size());
  std::ranges::iota(key_indices, 0);
  return key_indices;
}

absl::StatusOr<KeyGroups> CompileContext::ResolveKeyGroups(
    std::string_view option, std::span<const std::vector<std::string>> groups) const {
  KeyGroups resolved;
  std::vector<bool> is_grouped(keys().size());
  for (const std::vector<std::string>& names : groups) {
    if (names.empty()) continue;
    SP_ASSIGN_OR_RETURN(resolved.emplace_back(), ResolveKeyIndices(option, names));
    for (const int32_t key : resolved.back()) {
      if (is_grouped[key]) {
        return MakeLocatedError(std::string(option), " names ", KeyLabel{keys()[key]}, " twice");
      }
      is_grouped[key] = true;
    }
  }
  return resolved;
}

absl::StatusOr<Program> Program::Compile(const Plan& plan, const Keys& keys) {
  SP_RETURN_IF_ERROR(CheckPlanLimits(plan, keys));
  const absl::StatusOr<KeyIndex> index = KeyIndex::Create(keys);
  const bool takes_tables = !plan.stages.empty() && std::holds_alternative<Extract>(plan.stages[0]);
  if (!index.ok()) {
    return PrependLocation(index.status(), BatchLabel{0, takes_tables ? "table" : "batch"}, ": ");
  }

  auto compiled = std::make_shared<CompiledPlan>();
  compiled->input_keys = *index;
  compiled->output_plan.keys.resize(keys.size());
  CompileContext context{.plan = plan,
                         .stage_index = 0,
                         .key_index = *index,
                         .request_keys = keys,
                         .compiled = *compiled};
  if (!takes_tables) {
    SP_ASSIGN_OR_RETURN(context.aligned_groups, context.ResolveKeyGroups("aligned", plan.aligned));
    compiled->aligned_groups = context.aligned_groups;
  }
  for (; context.stage_index < plan.stages.size(); ++context.stage_index) {
    const Stage& stage = plan.stages[context.stage_index];
    if (!TracksFusionWithExtract(stage)) context.can_fuse_with_extract.clear();
    const absl::Status status =
        std::visit([&](const auto& options) { return CompileStage(options, context); }, stage);
    if (!status.ok()) return PrependContext(status, context.FormatErrorPrefix());
  }
  compiled->pass_through_limits = ListPassThroughLimits(*compiled);
  compiled->estimated_bytes = EstimateBytes(plan, keys);
  return Program(std::move(compiled));
}

const Keys& Program::keys() const { return compiled_plan_->input_keys.keys(); }

size_t Program::bytes() const { return compiled_plan_->estimated_bytes; }

}  // namespace sparseprep
