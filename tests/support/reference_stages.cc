#include "tests/support/reference_stages.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

namespace sparseprep::test {
namespace {

using Names = std::vector<std::string>;

// Returns the row index of each sample.
std::vector<int32_t> GetSampleRows(const Rows& batch, const KeyRows& feature) {
  if (batch.has_inverse_indices) return feature.inverse_indices;
  std::vector<int32_t> rows(batch.sample_count, 0);
  if (feature.rows.size() == 1) return rows;
  Require(std::ssize(feature.rows) == batch.sample_count,
          "a key has one row per sample, a single row, or inverse indices");
  std::ranges::iota(rows, 0);
  return rows;
}

void AppendSamples(const Rows& batch, Rows& merged) {
  Require(batch.id_type == merged.id_type, "batches agree in id type");
  Require(batch.weighted == merged.weighted, "batches agree in having weights");
  Require(batch.features.size() == merged.features.size(), "batches agree in keys");
  for (KeyRows& feature : merged.features) {
    const auto source = std::ranges::find(batch.features, feature.key, &KeyRows::key);
    Require(source != batch.features.end(), "batches agree in keys");
    for (const int32_t row : GetSampleRows(batch, *source)) {
      feature.inverse_indices.push_back(feature.rows.size() + row);
    }
    feature.rows.append_range(source->rows);
    feature.aligned_group = source->aligned_group;
    feature.is_unsigned |= source->is_unsigned;
    feature.health.nulls += source->health.nulls;
    feature.health.unknown_tokens += source->health.unknown_tokens;
    feature.health.ids_dropped += source->health.ids_dropped;
  }
  merged.sample_count += batch.sample_count;
}

void PadBatch(int64_t padded_sample_count, Rows& batch) {
  Require(padded_sample_count >= batch.sample_count, "padding removes no samples");
  if (padded_sample_count == batch.sample_count) return;
  for (KeyRows& feature : batch.features) {
    feature.inverse_indices.resize(padded_sample_count, feature.rows.size());
    feature.rows.resize(batch.is_variable() ? feature.rows.size() + 1 : padded_sample_count);
  }
  batch.sample_count = padded_sample_count;
}

// Returns the keys of a `dedup` or a `unique` stage, split into its groups and single keys.
template <class Options>
std::vector<Names> ListGroups(const Options& stage, Rows& batch) {
  const Names listed = stage.keys.value_or(GetKeys(batch));
  std::set ungrouped(listed.begin(), listed.end());
  for (const std::string& key : listed) FindKey(batch, key);
  std::vector<Names> groups = stage.groups;
  for (const Names& group : groups) {
    for (const std::string& key : group) {
      Require(ungrouped.erase(key) == 1, "groups are disjoint, and have only the stage's keys");
    }
  }
  for (const std::string& key : ungrouped) groups.push_back({key});
  return groups;
}

// Joins any two of `groups` that have keys of the same aligned group.
void JoinAlignedGroups(Rows& batch, std::vector<Names>& groups) {
  const auto find_group = [&](const KeyRows& feature) {
    return std::ranges::find_if(
        groups, [&](const Names& group) { return std::ranges::contains(group, feature.key); });
  };
  for (KeyRows& feature : batch.features) {
    const auto group = find_group(feature);
    if (group == groups.end()) continue;
    for (const KeyRows* member : GetAlignedKeys(batch, feature)) {
      const auto other = find_group(*member);
      Require(other != groups.end(), "dedup lists all or none of an aligned group");
      if (other != group) group->append_range(std::exchange(*other, {}));
    }
  }
}

// Requires `batch` to have one row per sample.
void DedupGroup(const std::vector<std::string>& keys, Rows& batch) {
  std::vector<KeyRows*> group;
  group.reserve(keys.size());
  for (const std::string& key : keys) group.push_back(&FindKey(batch, key));

  std::map<std::vector<std::vector<Item>>, int32_t> seen;
  std::vector<int64_t> first_samples;
  std::vector<int32_t> inverse_indices;
  for (int64_t sample = 0; sample < batch.sample_count; ++sample) {
    std::vector<std::vector<Item>> contents;
    contents.reserve(group.size());
    for (const KeyRows* feature : group) contents.push_back(feature->rows[sample].items);
    const auto [entry, is_new] = seen.emplace(std::move(contents), seen.size());
    if (is_new) first_samples.push_back(sample);
    inverse_indices.push_back(entry->second);
  }
  for (KeyRows* feature : group) {
    const std::vector<Row> rows = std::exchange(feature->rows, {});
    for (const int64_t sample : first_samples) feature->rows.push_back(rows[sample]);
    feature->strides.assign(1, first_samples.size());
    feature->inverse_indices = inverse_indices;
  }
}

template <class T>
std::optional<T> FindOption(const PerKey<T>& options, const std::string& key) {
  return options.contains(key) ? std::optional(options.at(key)) : std::nullopt;
}

// Returns the options in which the keys of a `unique` group must agree.
auto GetSharedOptions(const State& state, const std::string& key) {
  static const Partition default_partition;
  const Partition& stage = state.partition != nullptr ? *state.partition : default_partition;
  return std::tuple(FindOption(state.tables, key), FindOption(stage.boundaries, key),
                    FindOption(stage.total_blocks, key), FindOption(stage.placement, key),
                    stage.keep_ids || std::ranges::contains(stage.keep_ids_keys, key),
                    std::ranges::contains(stage.data_parallel, key));
}

void RequireRowPerSample(const Rows& batch, const KeyRows& feature) {
  Require(std::ssize(feature.rows) == batch.sample_count, "unique needs one row per sample");
  const std::vector<int32_t> rows = GetSampleRows(batch, feature);
  for (int64_t sample = 0; sample < batch.sample_count; ++sample) {
    Require(rows[sample] == sample, "unique needs identity inverse indices");
  }
}

}  // namespace

void AssignAlignedGroups(const std::vector<Names>& groups, Rows& batch) {
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const std::string& key : groups[group]) {
      KeyRows& feature = FindKey(batch, key);
      Require(!feature.aligned_group, "aligned groups are disjoint");
      feature.aligned_group = group;
    }
  }
}

// Returns, for each key, the values of `is_unsigned` in the batches that have ids.
PerKey<std::set<bool>> ListSignsOfIds(const std::vector<Rows>& batches) {
  PerKey<std::set<bool>> signs;
  for (const Rows& batch : batches) {
    for (const KeyRows& feature : batch.features) {
      if (feature.has_input_ids) signs[feature.key].insert(feature.is_unsigned);
    }
  }
  return signs;
}

void FindSignConflicts(const std::vector<Rows>& batches, std::vector<std::string>& locations) {
  PerKey<std::set<bool>> signs = ListSignsOfIds(batches);
  std::set<std::string> keys_with_top_bit;
  for (const Rows& batch : batches) {
    for (const KeyRows& feature : batch.features) {
      if (feature.has_top_bit) keys_with_top_bit.insert(feature.key);
    }
  }
  for (const std::string& key : keys_with_top_bit) {
    if (signs[key].size() == 2) locations.emplace_back("top bit");
  }
}

Rows MergeRows(const std::vector<Rows>& batches, const Merge& stage) {
  const bool is_variable = std::ranges::any_of(batches, &Rows::is_variable);
  Rows merged{.id_type = batches[0].id_type,
              .weighted = batches[0].weighted,
              .has_strides = is_variable,
              .has_inverse_indices = is_variable};
  for (const KeyRows& feature : batches[0].features) merged.features.push_back({feature.key});
  for (const Rows& batch : batches) AppendSamples(batch, merged);
  if (stage.pad_to) PadBatch(*stage.pad_to, merged);
  PerKey<std::set<bool>> signs = ListSignsOfIds(batches);
  for (KeyRows& feature : merged.features) {
    feature.strides.assign(1, feature.rows.size());
    if (signs[feature.key] == std::set{false}) feature.is_unsigned = false;
  }
  std::vector<std::string> locations;
  FindSignConflicts(batches, locations);
  RequireNoErrors(locations, "a key with signed and unsigned ids has none with its top bit set");
  return merged;
}

void ApplyStage(const Expand& /*stage*/, State& state) {
  Rows& batch = state.batch;
  for (KeyRows& feature : batch.features) {
    std::vector<Row> rows;
    for (const int32_t row : GetSampleRows(batch, feature)) rows.push_back(feature.rows[row]);
    feature.rows = std::move(rows);
    feature.strides.assign(1, batch.sample_count);
    feature.inverse_indices.resize(batch.sample_count);
    std::ranges::iota(feature.inverse_indices, 0);
  }
  batch.ranks = 1;
  batch.has_strides = batch.has_inverse_indices = false;
}

void ApplyStage(const Dedup& stage, State& state) {
  ApplyStage(Expand{}, state);
  Rows& batch = state.batch;
  std::vector<Names> groups = ListGroups(stage, batch);
  JoinAlignedGroups(batch, groups);
  double expanded_id_count = 0;
  double kept_id_count = 0;
  for (const Names& group : groups) {
    for (const std::string& key : group) expanded_id_count += CountIds(FindKey(batch, key));
    DedupGroup(group, batch);
    for (const std::string& key : group) kept_id_count += CountIds(FindKey(batch, key));
  }
  batch.has_strides = batch.has_inverse_indices = true;
  state.health.dedup_ratio = expanded_id_count == 0 ? 1 : expanded_id_count / kept_id_count;
}

void ApplyStage(const Select& stage, State& state) {
  Require(std::set(stage.keys.begin(), stage.keys.end()).size() == stage.keys.size(),
          "select repeats no key");
  std::vector<KeyRows> selected;
  selected.reserve(stage.keys.size());
  const std::vector<std::string>& sources = stage.sources.empty() ? stage.keys : stage.sources;
  Require(sources.size() == stage.keys.size(), "select has a source for each key");
  for (size_t index = 0; index < sources.size(); ++index) {
    KeyRows& feature = selected.emplace_back(FindKey(state.batch, sources[index]));
    feature.request_key = feature.request_key.value_or(feature.key);
    feature.key = stage.keys[index];
  }
  state.batch.features = std::move(selected);
}

void ApplyStage(const Unique& stage, State& state) {
  const std::vector<Names> groups = ListGroups(stage, state.batch);
  PerKey<size_t> key_groups;
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const std::string& key : groups[group]) {
      Require(GetSharedOptions(state, key) == GetSharedOptions(state, groups[group][0]),
              "the keys of a unique group agree in their table and partition options");
      key_groups[key] = group;
    }
  }
  // For each group, the index in the output batch of each id.
  std::vector<std::map<int64_t, int64_t>> seen(groups.size());
  std::vector<int64_t>& kept_indices = state.kept_indices.emplace();
  state.original_lengths.emplace();
  int64_t next_index = 0;
  double kept_id_count = 0;
  for (KeyRows& feature : state.batch.features) {
    if (!key_groups.contains(feature.key)) {
      next_index += CountIds(feature);
      continue;
    }
    RequireRowPerSample(state.batch, feature);
    std::map<int64_t, int64_t>& indices = seen[key_groups[feature.key]];
    for (Row& row : feature.rows) {
      state.original_lengths->push_back(row.items.size());
      for (const Item& item : std::exchange(row.items, {})) {
        const auto [entry, is_new] = indices.try_emplace(item.id, next_index);
        kept_indices.push_back(entry->second);
        if (is_new) row.items.push_back(item), ++next_index;
      }
    }
    kept_id_count += CountIds(feature);
  }
  state.health.unique_ratio = kept_indices.empty() ? 1 : kept_indices.size() / kept_id_count;
}

}  // namespace sparseprep::test
