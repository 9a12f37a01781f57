// The interface between Program::Compile and the stages. Each stage's file defines one CompileStage
// overload, which checks the stage's options and then adds a row step or edits the output plan.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/execution_context.h"
#include "core/base/key_index.h"
#include "core/ir/output_plan.h"
#include "core/rows/row_map.h"
#include "sparseprep/program.h"

namespace sparseprep {

struct ExtractPlan;

// Lists of key indices. No key is in two of them.
using KeyGroups = std::vector<std::vector<int32_t>>;

// A transformation of the row map, which runs once per request.
struct RowStep {
  Phase phase;
  std::function<absl::Status(RowMap&, const ExecutionContext&)> apply;
};

struct Program::CompiledPlan {
  KeyIndex input_keys;
  // Set if the plan starts with `extract`. `input_keys` are then column names.
  std::shared_ptr<ExtractPlan> extract_plan;
  // The aligned groups among the keys of the request's batches.
  KeyGroups aligned_groups;
  bool has_merge = false;
  // The error to return for a request with int32 ids, or OK if the plan supports them.
  absl::Status int32_status;
  std::vector<RowStep> row_steps;
  OutputPlan output_plan;
  size_t estimated_bytes = 0;
  // If the plan does nothing but check ids, each key's limit for CheckLengthsAndIds. Otherwise
  // empty.
  std::vector<int64_t> pass_through_limits;
};

// The state that is passed from stage to stage during compilation.
struct CompileContext {
  const Plan& plan;
  size_t stage_index;
  // The input keys of the current stage.
  KeyIndex key_index;
  // The name of each of those keys in the request.
  Keys request_keys;
  Program::CompiledPlan& compiled;
  // The aligned groups among the current keys.
  KeyGroups aligned_groups;
  // For each key, whether `extract` produces it and only `hash` and `truncate` have used it since.
  // `extract` can then apply those stages itself. Empty if that is true of no key.
  std::vector<bool> can_fuse_with_extract;

  const Keys& keys() const { return key_index.keys(); }
  std::optional<int64_t> FindTableRowCount(size_t key) const;
  absl::StatusOr<int64_t> RequireTableRowCount(size_t key) const;

  // Returns the prefix for the current stage's errors, such as "stage 2 (hash): ".
  std::string FormatErrorPrefix() const;

  // Returns the index of the key `name`, which appears in `option`. An unknown key is an error, so
  // that a typo cannot silently disable the option.
  absl::StatusOr<int32_t> ResolveKeyIndex(std::string_view option, std::string_view name) const;

  // Calls ResolveKeyIndex for each of `names`. A duplicate name is an error.
  absl::StatusOr<std::vector<int32_t>> ResolveKeyIndices(std::string_view option,
                                                         std::span<const std::string> names) const;

  // Resolves the `keys` option of a stage, whose default is all keys.
  absl::StatusOr<std::vector<int32_t>> ResolveKeysOption(
      const std::optional<std::vector<std::string>>& names) const;

  // Resolves each non-empty list in `groups`. A name that appears twice is an error.
  absl::StatusOr<KeyGroups> ResolveKeyGroups(
      std::string_view option, std::span<const std::vector<std::string>> groups) const;

  // Returns, for each key, a pointer to its entry in `values`, or null if it has none.
  template <class T>
  absl::StatusOr<std::vector<const T*>> ResolvePerKeyOption(std::string_view option,
                                                            const PerKey<T>& values) const {
    std::vector<const T*> by_key(keys().size());
    for (const auto& [name, value] : values) {
      const absl::StatusOr<int32_t> key = ResolveKeyIndex(option, name);
      if (!key.ok()) return key.status();
      by_key[*key] = &value;
    }
    return by_key;
  }
};

// The part of a compiled stage's size that depends on its options. Program::Compile already budgets
// one KeyPlan and a few small allocations for each stage and key.
struct StageFootprint {
  // The stage's output key count, if it can exceed the input key count.
  int64_t key_count = 0;
  // The size of the option lists and names that the compiled stage retains.
  size_t option_bytes = 0;
};

// Program::Compile calls both functions through std::visit, so a stage that lacks either overload
// is a compile error. EstimateFootprint may be called with invalid options.
absl::Status CompileStage(const Extract& extract, CompileContext& context);
StageFootprint EstimateFootprint(const Extract& extract);

absl::Status CompileStage(const Merge& merge, CompileContext& context);
StageFootprint EstimateFootprint(const Merge& merge);

absl::Status CompileStage(const Expand& expand, CompileContext& context);
StageFootprint EstimateFootprint(const Expand& expand);

absl::Status CompileStage(const Dedup& dedup, CompileContext& context);
StageFootprint EstimateFootprint(const Dedup& dedup);

absl::Status CompileStage(const Unique& unique, CompileContext& context);
StageFootprint EstimateFootprint(const Unique& unique);

absl::Status CompileStage(const Drop& drop, CompileContext& context);
StageFootprint EstimateFootprint(const Drop& drop);

absl::Status CompileStage(const Select& select, CompileContext& context);
StageFootprint EstimateFootprint(const Select& select);

absl::Status CompileStage(const Truncate& truncate, CompileContext& context);
StageFootprint EstimateFootprint(const Truncate& truncate);

absl::Status CompileStage(const Hash& hash, CompileContext& context);
StageFootprint EstimateFootprint(const Hash& hash);

absl::Status CompileStage(const Bounds& bounds, CompileContext& context);
StageFootprint EstimateFootprint(const Bounds& bounds);

absl::Status CompileStage(const Partition& partition, CompileContext& context);
StageFootprint EstimateFootprint(const Partition& partition);

}  // namespace sparseprep
