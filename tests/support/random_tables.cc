#include "tests/support/random_tables.h"

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "tests/support/random_cells.h"
#include "tests/support/random_stages.h"
#include "tests/support/random_values.h"

namespace sparseprep::test {
namespace {

using Names = std::vector<std::string>;
using Shape = LogicalColumn::Shape;

// The position counts of rows: always 1; 0 or 1; at most 3; or as large as the scale allows.
enum class LengthRange { kOne, kOptional, kShort, kLong };

// Columns whose rows have equal position counts.
struct ColumnGroup {
  LengthRange range = LengthRange::kOne;
  Names keys;
  int64_t column_count = 0;
};

struct ColumnSpec {
  std::string name;
  size_t group = 0;
  ValueDomain domain;
  std::string separator;
  bool allows_map = false;
  ValueType type;
};

class TableRequestGenerator {
 public:
  TableRequestGenerator(RandomGenerator& rng, const Scale& scale) : rng_(rng), scale_(scale) {}

  Request Generate() {
    for (int64_t remaining = rng_.UniformBetween(1, scale_.max_keys); remaining > 0; --remaining) {
      AddKey("k" + std::to_string(keys_.size()));
    }
    for (const ColumnGroup& group : groups_) {
      if (group.keys.size() > 1 && !rng_.BernoulliOneIn(4)) plan_.aligned.push_back(group.keys);
    }
    if (!uses_defaults_) {
      // No feature reads this column.
      if (rng_.BernoulliOneIn(4)) AddInput("unread", AddGroup(LengthRange::kShort), true);
      rng_.Shuffle(extract_.features);
    }
    plan_.stages.emplace_back(extract_);
    const bool merges = rng_.BernoulliOneIn(2);
    int64_t row_count = 0;
    for (int64_t remaining = merges ? rng_.UniformBetween(1, scale_.max_batches) : 1; remaining > 0;
         --remaining) {
      row_count += request_.logical_tables.emplace_back(GenerateTable()).row_count;
      request_.tables.push_back(GenerateLayout(rng_, request_.logical_tables.back()));
    }
    if (merges) {
      plan_.stages.emplace_back(rng_.BernoulliOneIn(4) ? Merge{row_count + rng_.UniformBelow(3)}
                                                       : Merge{});
    }
    if (rng_.BernoulliOneIn(2)) plan_.stages.emplace_back(GeneratePartition());
    AddStagesAfterExtract(rng_, keys_, request_);
    return std::move(request_);
  }

 private:
  size_t AddGroup(LengthRange range) {
    groups_.push_back({range});
    return groups_.size() - 1;
  }

  void AddColumn(ColumnSpec spec) {
    spec.type = GenerateValueType(rng_, spec.domain);
    ++groups_[spec.group].column_count;
    columns_.push_back(std::move(spec));
  }

  // Adds a column to `group`, and returns a feature that reads it.
  Feature AddInput(const std::string& key, size_t group, bool allows_map) {
    Feature feature{key};
    ColumnSpec spec{.name = key, .group = group, .allows_map = allows_map};
    if (!uses_defaults_) {
      feature.kind = GenerateFeatureKind(rng_, spec.domain);
      if (rng_.BernoulliOneIn(3)) feature.column = spec.name = "column_" + key;
    }
    if (const auto* text = std::get_if<feature::Text>(&feature.kind)) {
      spec.separator = text->separator;
    }
    AddColumn(std::move(spec));
    return feature;
  }

  // Returns a feature whose rows have the position counts of `group`: a column, a reference to an
  // earlier key, or a cross of one of these with single positions.
  Feature GenerateCrossInput(const std::string& name, size_t group, int depth) {
    const Names& keys = groups_[group].keys;
    if (depth < 2 && rng_.BernoulliOneIn(8)) return GenerateCross(name, group, depth + 1);
    std::vector<Feature>& features = extract_.features;
    if (!keys.empty() && !rng_.BernoulliOneIn(3)) {
      const std::string& key = keys[rng_.UniformBelow(std::ssize(keys))];
      const int64_t input_count = input_counts_[key];
      if (input_count_ + input_count < 12) {
        input_count_ += input_count;
        const Feature& other = *std::ranges::find(features, key, &Feature::key);
        return input_count == 1 && rng_.BernoulliOneIn(3) ? other : Feature{key};
      }
    }
    ++input_count_;
    return AddInput(name, group, /*allows_map=*/true);
  }

  Feature GenerateCross(const std::string& name, size_t group, int depth) {
    feature::Cross cross{.salt = rng_.Choose<uint64_t>({0, 3, rng_.NextBits()})};
    cross.inputs.push_back(GenerateCrossInput(name + "_0", group, depth));
    for (int64_t index = rng_.Choose({1, 1, 1, 2, depth == 0 ? 5 : 1}); index > 0; --index) {
      const bool is_short = short_input_count_ > 0 && rng_.BernoulliOneIn(2);
      short_input_count_ -= is_short;
      cross.inputs.push_back(GenerateCrossInput(name + "_" + std::to_string(index),
                                                is_short ? kShortGroup : kScalarGroup, 2));
    }
    rng_.Shuffle(cross.inputs);
    return {name, cross};
  }

  void AddKey(const std::string& key) {
    using enum LengthRange;
    const size_t group = rng_.BernoulliOneIn(2)
                             ? rng_.UniformBelow(std::ssize(groups_))
                             : AddGroup(rng_.Choose<LengthRange>({kOne, kOptional, kLong, kLong}));
    // An absent scalar has a position, so only alignment treats it as a row of length 0.
    const bool has_exact_counts = groups_[group].range != kOptional;
    const bool is_cross = !uses_defaults_ && has_exact_counts && rng_.BernoulliOneIn(4);
    const bool multiplies = is_cross && rng_.BernoulliOneIn(2);
    const bool has_weights = weighted_ && has_exact_counts && !multiplies && rng_.BernoulliOneIn(2);
    short_input_count_ = multiplies ? 2 : 0;
    input_count_ = is_cross ? 0 : 1;
    const Feature feature =
        is_cross ? GenerateCross(key, group, 0) : AddInput(key, group, weighted_ && !has_weights);
    input_counts_[key] = input_count_;
    if (!uses_defaults_) extract_.features.push_back(feature);
    if (has_weights) {
      AddColumn({extract_.weights[key] = "weights_" + key, group, {ValueDomain::Kind::kWeights}});
    }
    if (!multiplies) groups_[group].keys.push_back(key);
    keys_.push_back(key);
    plan_.tables[key] = rng_.Choose({rng_.LogUniform(300), rng_.LogUniform(40'000'000), INT32_MAX,
                                     int64_t{1} << 32, rng_.LogUniform(INT64_MAX)});
  }

  std::vector<int64_t> GenerateLengths(LengthRange range, int64_t row_count) {
    const int64_t mean = std::max<int64_t>(1, scale_.max_ids / std::max<int64_t>(row_count, 1));
    std::vector<int64_t> lengths(row_count, 1);
    if (range == LengthRange::kOne) return lengths;
    const int64_t high = range == LengthRange::kLong ? rng_.Choose({mean, rng_.LogUniform(mean)})
                                                     : (range == LengthRange::kShort ? 3 : 1);
    const int64_t distribution = rng_.UniformBelow(5);
    for (int64_t& length : lengths) {
      length = distribution <= 1 ? high : rng_.UniformBetween(0, high);
      if ((distribution == 1 || distribution == 2) && rng_.BernoulliOneIn(3)) length = 0;
    }
    if (range == LengthRange::kLong && row_count > 0 && rng_.BernoulliOneIn(6)) {
      lengths[rng_.UniformBelow(row_count)] = rng_.UniformBelow(scale_.max_ids);
    }
    return lengths;
  }

  LogicalColumn GenerateColumn(const ColumnSpec& spec, const std::vector<int64_t>& lengths) {
    const ColumnGroup& group = groups_[spec.group];
    const bool splits = !spec.separator.empty();
    LogicalColumn column{.name = spec.name, .shape = Shape::kList, .type = spec.type};
    if (mixes_types_) column.type = GenerateValueType(rng_, spec.domain);
    if (splits) column.type = {ValueType::Kind::kString};
    if ((splits || group.range <= LengthRange::kOptional) && !rng_.BernoulliOneIn(4)) {
      column.shape = Shape::kScalar;
    } else if (spec.allows_map && !splits && rng_.BernoulliOneIn(3)) {
      column.shape = Shape::kMap;
      column.weight_type = GenerateValueType(rng_, {ValueDomain::Kind::kWeights});
    }
    CellOptions options{.domain = spec.domain,
                        .separator = spec.separator,
                        .has_exact_lengths = group.column_count > 1 || spec.group <= kShortGroup,
                        .has_fault = has_faults_ && rng_.BernoulliOneIn(2)};
    if (options.has_fault && !splits && rng_.BernoulliOneIn(8)) {
      // A reader has given the column another type.
      GenerateFeatureKind(rng_, options.domain);
      column.type = GenerateValueType(rng_, options.domain);
    }
    GenerateCells(rng_, options, lengths, column);
    return column;
  }

  LogicalTable GenerateTable() {
    const int64_t uniform = rng_.UniformBetween(1, scale_.max_samples);
    const int64_t near_power = std::bit_floor<uint64_t>(uniform) + rng_.UniformBetween(-1, 1);
    LogicalTable table{
        .row_count = rng_.Choose({uniform, uniform, near_power, rng_.LogUniform(uniform) - 1})};
    std::vector<std::vector<int64_t>> lengths;
    lengths.reserve(groups_.size());
    for (const ColumnGroup& group : groups_) {
      lengths.push_back(GenerateLengths(group.range, table.row_count));
    }
    if (rng_.BernoulliOneIn(2)) rng_.Shuffle(columns_);
    for (const ColumnSpec& spec : columns_) {
      table.columns.push_back(GenerateColumn(spec, lengths[spec.group]));
    }
    return table;
  }

  Partition GeneratePartition() {
    Partition partition{
        .shards = rng_.Choose({1, 2, 3, 8, 8, 17}),
        .by = rng_.BernoulliOneIn(3) ? Partition::By::kModulo : Partition::By::kBlock,
        .positions = rng_.BernoulliOneIn(4),
        .permutation = rng_.BernoulliOneIn(4)};
    if (rng_.BernoulliOneIn(4)) {
      partition.placement[keys_[0]] = {rng_.UniformBelow(partition.shards)};
    }
    return partition;
  }

  static constexpr size_t kScalarGroup = 0;
  static constexpr size_t kShortGroup = 1;

  RandomGenerator& rng_;
  Scale scale_;
  bool uses_defaults_ = rng_.BernoulliOneIn(10);
  bool weighted_ = rng_.BernoulliOneIn(3);
  bool mixes_types_ = rng_.BernoulliOneIn(4);
  bool has_faults_ = rng_.BernoulliOneIn(5);
  Request request_;
  Plan& plan_ = request_.plan;
  Extract extract_;
  Names keys_;
  std::vector<ColumnGroup> groups_ = {{LengthRange::kOne}, {LengthRange::kShort}};
  std::vector<ColumnSpec> columns_;
  // The number of columns that each key reads, and that the key being generated reads so far.
  PerKey<int64_t> input_counts_;
  int64_t input_count_ = 0;
  // The number of further inputs that may multiply the position counts of the key being generated.
  int64_t short_input_count_ = 0;
};

}  // namespace

Request GenerateTableRequest(RandomGenerator& rng, const Scale& scale) {
  return TableRequestGenerator(rng, scale).Generate();
}

}  // namespace sparseprep::test
