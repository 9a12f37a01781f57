#include "tests/support/random_stages.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/arrays.h"
#include "tests/support/constants.h"
#include "tests/support/random_rows.h"
#include "tests/support/reference.h"

namespace sparseprep::test {
namespace {

using Names = std::vector<std::string>;

// Describes the batch that the first generated stage receives.
struct StageInput {
  Names keys;
  IdType id_type = IdType::kInt64;
  // Samples of the data, which make limits and dropped ids take effect.
  std::vector<int64_t> lengths;
  std::vector<int64_t> ids;
  bool has_sample_rows = true;
  bool is_fixed = true;
  // These keys have equal tables and partition options.
  Names sharing_keys;
};

Partition* GetPartition(Plan& plan) {
  return plan.stages.empty() ? nullptr : std::get_if<Partition>(&plan.stages.back());
}

class StageGenerator {
 public:
  StageGenerator(RandomGenerator& rng, StageInput input, Plan& plan)
      : rng_(rng), input_(std::move(input)), plan_(plan), keys_(input_.keys) {
    for (const std::string& key : keys_) states_[key].has_row_per_sample = input_.is_fixed;
    for (size_t group = 0; group < plan.aligned.size(); ++group) {
      for (const std::string& key : plan.aligned[group]) states_[key].aligned_group = group;
    }
  }

  void AddFusibleStages() {
    const int64_t order = rng_.UniformBelow(5);
    if (order <= 2) Insert(GenerateTruncate());
    if (order >= 1) Insert(GenerateHash());
    if (order == 4) Insert(GenerateTruncate());
  }

  // Inserts the last `stage_count` stages, and sometimes a unique stage after them.
  void Finish(int64_t stage_count) {
    for (; stage_count > 0; --stage_count) Insert(GenerateStage());
    if (rng_.BernoulliOneIn(input_.sharing_keys.empty() ? 6 : 2)) Insert(GenerateUnique());
    if (Partition* partition = GetPartition(plan_)) RemoveDeselectedKeys(*partition);
  }

 private:
  struct KeyState {
    std::optional<size_t> aligned_group;
    bool has_row_per_sample = false;
  };

  void Insert(Stage stage) {
    plan_.stages.insert(plan_.stages.end() - (GetPartition(plan_) != nullptr), std::move(stage));
  }

  Stage GenerateStage() {
    switch (rng_.UniformBelow(input_.has_sample_rows ? 14 : 9)) {
      case 0:
        return GenerateSelect();
      case 1:
      case 2:
        return GenerateTruncate();
      case 3:
      case 4:
        return GenerateHash();
      case 5:
      case 6:
        return GenerateBounds();
      case 7:
      case 8:
        return GenerateDrop();
      case 9:
      case 10:
        for (auto& [key, state] : states_) state.has_row_per_sample = true;
        return Expand{};
      default:
        return GenerateDedup();
    }
  }

  void RemoveDeselectedKeys(Partition& partition) const {
    const auto is_deselected = [&](const auto& entry) { return !states_.contains(entry.first); };
    std::erase_if(partition.boundaries, is_deselected);
    std::erase_if(partition.total_blocks, is_deselected);
    std::erase_if(partition.placement, is_deselected);
    for (Names* keys : {&partition.keep_ids_keys, &partition.data_parallel}) {
      std::erase_if(*keys, [&](const auto& key) { return !states_.contains(key); });
    }
  }

  int64_t ChooseSample(const std::vector<int64_t>& samples) {
    return samples.empty() ? 0 : samples[rng_.UniformBelow(std::ssize(samples))];
  }

  Names ChooseAllOrSomeKeys() { return rng_.BernoulliOneIn(2) ? keys_ : ChooseKeys(); }

  // Returns `keys` as a stage's option, which is unset if they are all keys.
  std::optional<Names> MakeKeysOption(const Names& keys) const {
    return keys == keys_ ? std::nullopt : std::optional(keys);
  }

  std::vector<Names> SplitIntoGroups(const Names& keys) {
    std::vector<Names> groups;
    for (const std::string& key : keys) {
      if (groups.empty() || rng_.BernoulliOneIn(4)) groups.emplace_back();
      groups.back().push_back(key);
    }
    return groups;
  }

  Names ChooseKeys() {
    Names keys = keys_;
    rng_.Shuffle(keys);
    if (!keys.empty() && !rng_.BernoulliOneIn(3)) {
      keys.resize(rng_.BernoulliOneIn(20) ? 0 : rng_.UniformBetween(1, std::ssize(keys)));
    }
    return keys;
  }

  // Output keys reuse the request's names, so a renamed key gets the table of another.
  Stage GenerateSelect() {
    const bool renames = !keys_.empty() && rng_.BernoulliOneIn(2);
    const Names inputs = renames ? std::exchange(keys_, input_.keys) : keys_;
    Select select{.keys = keys_ = ChooseKeys()};
    const PerKey<KeyState> input_states = std::exchange(states_, {});
    for (const std::string& key : keys_) {
      if (renames) select.sources.push_back(inputs[rng_.UniformBelow(std::ssize(inputs))]);
      states_[key] = input_states.at(renames ? select.sources.back() : key);
    }
    return select;
  }

  Stage GenerateDedup() {
    Names keys = rng_.BernoulliOneIn(3) ? ChooseKeys() : keys_;
    std::set<size_t> aligned_groups;
    for (const std::string& key : keys) {
      if (states_[key].aligned_group) aligned_groups.insert(*states_[key].aligned_group);
    }
    for (auto& [key, state] : states_) {
      const bool is_aligned = state.aligned_group && aligned_groups.contains(*state.aligned_group);
      if (is_aligned && !std::ranges::contains(keys, key)) keys.push_back(key);
      state.has_row_per_sample = !std::ranges::contains(keys, key);
    }
    Names grouped = rng_.BernoulliOneIn(2) ? Names() : ChooseKeys();
    std::erase_if(grouped, [&](const std::string& key) { return states_[key].has_row_per_sample; });
    return Dedup{.groups = SplitIntoGroups(grouped), .keys = MakeKeysOption(keys)};
  }

  Stage GenerateUnique() {
    Names keys = ChooseAllOrSomeKeys();
    std::erase_if(keys, [&](const std::string& key) { return !states_[key].has_row_per_sample; });
    Names grouped = input_.sharing_keys;
    std::erase_if(grouped, [&](const auto& key) { return !std::ranges::contains(keys, key); });
    return Unique{.groups = SplitIntoGroups(grouped), .keys = MakeKeysOption(keys)};
  }

  Stage GenerateDrop() {
    Drop drop{.keys = MakeKeysOption(ChooseAllOrSomeKeys())};
    drop.ids.resize(rng_.Choose({0, 1, 1, 2, 3, rng_.LogUniform(200)}));
    for (int64_t& id : drop.ids) {
      const int64_t sample = ChooseSample(input_.ids);
      id = rng_.Choose({sample, sample, sample ^ (int64_t{1} << 32), rng_.UniformBetween(-1, 2)});
    }
    return drop;
  }

  int64_t GenerateLimit() {
    if (rng_.BernoulliOneIn(10)) return rng_.Choose({0, int64_t{1} << 32, kInt64Max});
    const int64_t length = ChooseSample(input_.lengths);
    return rng_.Choose({1, 2, rng_.LogUniform(300), length, rng_.UniformBetween(0, length)});
  }

  Stage GenerateTruncate() {
    Truncate truncate{.limit = GenerateLimit()};
    if (rng_.BernoulliOneIn(2)) truncate.keep = Truncate::Keep::kLast;
    if (rng_.BernoulliOneIn(2)) return truncate;
    PerKey<int64_t>& limits = truncate.limit.emplace<PerKey<int64_t>>();
    for (const std::string& key : ChooseKeys()) limits[key] = GenerateLimit();
    return truncate;
  }

  Stage GenerateHash() {
    const int64_t max_table_rows = input_.id_type == IdType::kInt32 ? int64_t{1} << 31 : kInt64Max;
    Names keys = ChooseAllOrSomeKeys();
    std::erase_if(keys, [&](const std::string& key) {
      return !plan_.tables.contains(key) || plan_.tables.at(key) > max_table_rows;
    });
    Hash hash{.keys = MakeKeysOption(keys),
              .method = rng_.BernoulliOneIn(3) ? Hash::Method::kModulo : Hash::Method::kMix,
              .salt = rng_.Choose<uint64_t>({0, 1, rng_.NextBits()})};
    if (rng_.BernoulliOneIn(2)) return hash;
    int64_t min_table_rows = max_table_rows;
    for (const std::string& key : keys) {
      min_table_rows = std::min(min_table_rows, plan_.tables.at(key));
      if (rng_.BernoulliOneIn(2)) hash.salts[key] = rng_.Choose<uint64_t>({0, rng_.NextBits()});
    }
    hash.reserve = rng_.Choose({0, rng_.LogUniform(min_table_rows) - 1, min_table_rows - 1,
                                std::min<int64_t>(1, min_table_rows - 1)});
    return hash;
  }

  Stage GenerateBounds() {
    using enum Bounds::OnError;
    Names keys = ChooseAllOrSomeKeys();
    std::erase_if(keys, [&](const std::string& key) { return !plan_.tables.contains(key); });
    return Bounds{.on_error = rng_.Choose<Bounds::OnError>({kReject, kDrop, kZero}),
                  .keys = MakeKeysOption(keys)};
  }

  RandomGenerator& rng_;
  StageInput input_;
  Plan& plan_;
  // The keys that remain after the stages generated so far.
  Names keys_;
  PerKey<KeyState> states_;
};

template <class T>
void CopyOption(const std::string& source, const std::string& target, PerKey<T>& options) {
  options.erase(target);
  if (options.contains(source)) options[target] = options.at(source);
}

// Sometimes gives several of `keys` the same table and partition options, and returns those keys.
Names ShareTables(RandomGenerator& rng, Names keys, Plan& plan) {
  if (keys.size() < 2 || !rng.BernoulliOneIn(4)) return {};
  rng.Shuffle(keys);
  keys.resize(rng.UniformBetween(2, std::ssize(keys)));
  for (size_t index = 1; index < keys.size(); ++index) {
    CopyOption(keys[0], keys[index], plan.tables);
    Partition* partition = GetPartition(plan);
    if (partition == nullptr) continue;
    CopyOption(keys[0], keys[index], partition->boundaries);
    CopyOption(keys[0], keys[index], partition->total_blocks);
    CopyOption(keys[0], keys[index], partition->placement);
    for (Names* listed : {&partition->keep_ids_keys, &partition->data_parallel}) {
      std::erase(*listed, keys[index]);
      if (std::ranges::contains(*listed, keys[0])) listed->push_back(keys[index]);
    }
  }
  return keys;
}

std::vector<Names> GenerateAlignedGroups(RandomGenerator& rng, Names keys) {
  if (!rng.BernoulliOneIn(3)) return {};
  rng.Shuffle(keys);
  std::vector<Names> groups;
  for (const std::string& key : keys) {
    if (groups.empty() || (groups.back().size() > 1 && rng.BernoulliOneIn(2))) {
      groups.emplace_back();
    }
    if (!rng.BernoulliOneIn(5)) groups.back().push_back(key);
  }
  std::erase(groups, Names());
  return groups;
}

// If the request is rejected, usually changes the plan to accept out-of-range ids.
void AvoidIdRejection(RandomGenerator& rng, int64_t rejected_one_in, Request& request) {
  using enum Bounds::OnError;
  if (rng.BernoulliOneIn(rejected_one_in)) return;
  if (!std::holds_alternative<ExpectedError>(RunReference(request))) return;
  for (Stage& stage : request.plan.stages) {
    if (auto* bounds = std::get_if<Bounds>(&stage); bounds && bounds->on_error == kReject) {
      bounds->on_error = rng.BernoulliOneIn(2) ? kDrop : kZero;
    } else if (auto* partition = std::get_if<Partition>(&stage)) {
      partition->out_of_range = Partition::OutOfRange::kSpread;
    }
  }
}

}  // namespace

void AddRandomStages(RandomGenerator& rng, const Scale& scale, bool has_sample_rows,
                     Request& request) {
  const Batch& first = request.batches[0];
  const auto is_fixed = [](const Batch& batch) { return !batch.strides && !batch.inverse_indices; };
  StageInput input{.keys = Names(std::from_range, first.keys),
                   .id_type = first.id_type,
                   .has_sample_rows = has_sample_rows,
                   .is_fixed = std::ranges::all_of(request.batches, is_fixed)};
  input.sharing_keys = ShareTables(rng, input.keys, request.plan);
  request.plan.aligned = GenerateAlignedGroups(rng, input.keys);
  EditRows(rng, scale, input.sharing_keys, request);
  input.lengths.assign_range(first.lengths);
  input.ids = Widen(first.values);
  StageGenerator(rng, std::move(input), request.plan).Finish(rng.Choose({1, 2, 2, 3, 3, 4, 5, 8}));
  AvoidIdRejection(rng, /*rejected_one_in=*/3, request);
}

void AddStagesAfterExtract(RandomGenerator& rng, const Names& keys, Request& request) {
  StageInput input{.keys = keys, .sharing_keys = ShareTables(rng, keys, request.plan)};
  const ExpectedResult extracted = RunReference({.plan = {.stages = {request.plan.stages[0]}},
                                                 .logical_tables = {request.logical_tables[0]}});
  if (const auto* output = std::get_if<ReferenceOutput>(&extracted)) {
    input.lengths = output->tensors.lengths;
    input.ids = output->tensors.values;
  }
  StageGenerator generator(rng, std::move(input), request.plan);
  if (!rng.BernoulliOneIn(3)) generator.AddFusibleStages();
  generator.Finish(rng.Choose({0, 0, 0, 1, 2, 4}));
  AvoidIdRejection(rng, /*rejected_one_in=*/6, request);
}

}  // namespace sparseprep::test
