#include "tests/support/reference_extract.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "tests/support/reference_stages.h"
#include "tests/support/reference_values.h"

namespace sparseprep::test {
namespace {

using Shape = LogicalColumn::Shape;
// An absent position has no id.
using Positions = std::vector<std::optional<int64_t>>;

// The ids of one feature in one table, before alignment.
struct FeatureIds {
  std::vector<Positions> rows;
  // If not empty, the weight of each position of each row.
  std::vector<std::vector<float>> weights;
  bool is_scalar = true;
  bool is_unsigned = true;
  // The null lists, and the null or empty strings that a separator gives no position.
  int64_t nulls_without_position = 0;
  // The column, if it is a map.
  const LogicalColumn* map = nullptr;
};

// Returns every combination of one position of each input, with the last input varying fastest.
Positions CrossRow(const std::vector<FeatureIds>& inputs, int64_t row, uint64_t salt) {
  size_t combination_count = 1;
  for (const FeatureIds& input : inputs) combination_count *= input.rows[row].size();
  Positions positions(combination_count);
  for (size_t combination = 0; combination < combination_count; ++combination) {
    std::vector<int64_t> ids;
    size_t stride = combination_count;
    for (const FeatureIds& input : inputs) {
      const Positions& candidates = input.rows[row];
      stride /= candidates.size();
      const std::optional<int64_t> id = candidates[combination / stride % candidates.size()];
      if (id) ids.push_back(*id);
    }
    if (ids.size() == inputs.size()) positions[combination] = HashCombination(ids, salt);
  }
  return positions;
}

class TableReader {
 public:
  // Invalid values are recorded in `locations`, because the engine may report any of them.
  TableReader(const Extract& stage, const LogicalTable& table, int64_t table_index,
              std::vector<std::string>& locations)
      : stage_(stage), table_(table), table_index_(table_index), locations_(locations) {}

  Rows Read(const std::vector<std::vector<std::string>>& aligned) {
    Rows batch{.sample_count = table_.row_count};
    PerKey<FeatureIds> ids_by_key;
    for (const Feature& feature : stage_.features) {
      FeatureIds& ids = ids_by_key[feature.key] = ReadFeature(feature, feature.key);
      if (stage_.weights.contains(feature.key)) {
        Require(ids.map == nullptr, "a key has a map or a weights column");
        const LogicalColumn& column = FindColumn(stage_.weights.at(feature.key));
        ReadWeights(column, &Cell::values, column.type, ids);
      } else if (ids.map != nullptr) {
        ReadWeights(*ids.map, &Cell::weights, ids.map->weight_type, ids);
      }
      batch.weighted |= stage_.weights.contains(feature.key) || ids.map != nullptr;
      batch.features.push_back(SummarizeKey(feature, ids));
    }
    AssignAlignedGroups(aligned, batch);
    for (KeyRows& key : batch.features) {
      std::vector<const FeatureIds*> group;
      for (const KeyRows* member : GetAlignedKeys(batch, key)) {
        group.push_back(&ids_by_key.at(member->key));
      }
      for (int64_t row = 0; row < table_.row_count; ++row) {
        AppendRow(ids_by_key.at(key.key), group, row, key);
      }
    }
    // The caller assigns the groups again, as it does for any batch.
    for (KeyRows& key : batch.features) key.aligned_group.reset();
    return batch;
  }

 private:
  const LogicalColumn& FindColumn(const std::string& name) const {
    const auto column = std::ranges::find(table_.columns, name, &LogicalColumn::name);
    Require(column != table_.columns.end(), "features name only columns of the table");
    return *column;
  }

  void AddValueError(const LogicalColumn& column, int64_t row) {
    locations_.push_back("table " + std::to_string(table_index_) + ", column \"" + column.name +
                         "\", row " + std::to_string(row) + ": ");
  }

  // The error may name any of the columns whose position counts differ.
  void AddLengthError(int64_t row) { locations_.push_back("row " + std::to_string(row) + ": "); }

  // `own_key` is the key of the output feature that `feature` is, or is an input of.
  FeatureIds ReadFeature(const Feature& feature, const std::string& own_key) {
    const auto* cross = std::get_if<feature::Cross>(&feature.kind);
    if (cross == nullptr) {
      return ReadColumn(feature.kind, FindColumn(feature.column.value_or(feature.key)));
    }
    FeatureIds ids;
    std::vector<FeatureIds> inputs;
    for (const Feature& input : cross->inputs) {
      const auto other = std::ranges::find(stage_.features, input.key, &Feature::key);
      const bool is_reference = std::holds_alternative<std::monostate>(input.kind) &&
                                !input.column && input.key != own_key &&
                                other != stage_.features.end();
      inputs.push_back(is_reference ? ReadFeature(*other, other->key)
                                    : ReadFeature(input, own_key));
      ids.is_scalar &= inputs.back().is_scalar;
    }
    for (int64_t row = 0; row < table_.row_count; ++row) {
      ids.rows.push_back(CrossRow(inputs, row, cross->salt));
    }
    return ids;
  }

  FeatureIds ReadColumn(const Feature::Kind& kind, const LogicalColumn& column) {
    const auto* text = std::get_if<feature::Text>(&kind);
    const bool splits = text != nullptr && !text->separator.empty();
    Require(!splits || column.shape != Shape::kMap, "a map takes no separator");
    FeatureIds ids{.is_scalar = column.shape == Shape::kScalar && !splits,
                   .is_unsigned = HasUnsignedIds(kind, column.type),
                   .map = column.shape == Shape::kMap ? &column : nullptr};
    for (const Cell& cell : column.cells) {
      ids.nulls_without_position += cell.is_null_list;
      std::vector<Value> values;
      for (const Value& value : cell.values) {
        if (splits && IsAbsent(value)) {
          ++ids.nulls_without_position;
        } else if (splits && std::holds_alternative<std::string>(value)) {
          values.append_range(SplitText(std::get<std::string>(value), text->separator));
        } else {
          values.push_back(value);
        }
      }
      Positions& positions = ids.rows.emplace_back();
      for (const Value& value : values) {
        std::optional<int64_t>& position = positions.emplace_back();
        if (IsAbsent(value)) continue;
        const std::optional<int64_t> id = ConvertToId(kind, value, column.type);
        if (!id) AddValueError(column, std::ssize(ids.rows) - 1);
        position = id.value_or(0);
      }
    }
    return ids;
  }

  void ReadWeights(const LogicalColumn& column, std::vector<Value> Cell::* field, ValueType type,
                   FeatureIds& ids) {
    for (int64_t row = 0; row < table_.row_count; ++row) {
      const std::vector<Value>& values = column.cells[row].*field;
      std::vector<float>& weights = ids.weights.emplace_back(ids.rows[row].size());
      if (values.size() != weights.size()) {
        AddLengthError(row);
        continue;
      }
      for (size_t position = 0; position < values.size(); ++position) {
        if (!ids.rows[row][position]) continue;
        const std::optional<float> weight =
            IsAbsent(values[position]) ? std::nullopt : ConvertToWeight(values[position], type);
        if (!weight) AddValueError(column, row);
        weights[position] = weight.value_or(0);
      }
    }
  }

  // Returns a key with no rows, and the statistics of `ids`.
  static KeyRows SummarizeKey(const Feature& feature, const FeatureIds& ids) {
    std::optional<int64_t> unknown_id;
    if (const auto* vocabulary = std::get_if<feature::Vocabulary>(&feature.kind)) {
      unknown_id = std::visit([](const auto& tokens) { return tokens.size(); }, vocabulary->tokens);
    }
    KeyRows key{.key = feature.key,
                .strides = {static_cast<int32_t>(ids.rows.size())},
                .is_unsigned = ids.is_unsigned,
                .health = {.nulls = ids.nulls_without_position}};
    for (const Positions& positions : ids.rows) {
      for (const std::optional<int64_t> id : positions) {
        key.health.nulls += !id;
        key.health.unknown_tokens += id && id == unknown_id;
        key.has_input_ids |= id.has_value();
        key.has_top_bit |= id.value_or(0) < 0;
      }
    }
    return key;
  }

  void AppendRow(const FeatureIds& ids, const std::vector<const FeatureIds*>& group, int64_t row,
                 KeyRows& key) {
    const Positions& positions = ids.rows[row];
    std::vector<Item>& items = key.rows.emplace_back(Row{{}, table_index_, row}).items;
    const auto is_absent_scalar = [&](const FeatureIds& member) {
      return member.is_scalar && !member.rows[row][0];
    };
    for (const FeatureIds* member : group) {
      if (member->rows[row].size() == positions.size() ||
          (is_absent_scalar(*member) && positions.empty()) ||
          (is_absent_scalar(ids) && member->rows[row].empty())) {
        continue;
      }
      return AddLengthError(row);
    }
    for (size_t position = 0; position < positions.size(); ++position) {
      if (!positions[position]) continue;
      const auto is_present = [&](const FeatureIds* member) {
        return member->rows[row][position].has_value();
      };
      if (std::ranges::all_of(group, is_present)) {
        const float weight = ids.weights.empty() ? 1 : ids.weights[row][position];
        items.push_back({*positions[position], std::bit_cast<uint32_t>(weight)});
      } else {
        ++key.health.ids_dropped;
      }
    }
  }

  const Extract& stage_;
  const LogicalTable& table_;
  int64_t table_index_;
  std::vector<std::string>& locations_;
};

Extract AddDefaultFeatures(Extract stage, const std::vector<LogicalTable>& tables) {
  if (!stage.features.empty()) return stage;
  for (const LogicalTable& table : tables) {
    Require(table.columns.size() == tables[0].columns.size(), "tables agree in their columns");
  }
  for (const LogicalColumn& column : tables[0].columns) {
    const auto names_column = [&](const auto& entry) { return entry.second == column.name; };
    if (std::ranges::none_of(stage.weights, names_column)) stage.features.push_back({column.name});
  }
  return stage;
}

}  // namespace

std::vector<Rows> ExtractTables(const Extract& stage,
                                const std::vector<std::vector<std::string>>& aligned,
                                const std::vector<LogicalTable>& tables) {
  const Extract resolved = AddDefaultFeatures(stage, tables);
  std::vector<std::string> locations;
  std::vector<Rows> batches;
  batches.reserve(tables.size());
  for (const LogicalTable& table : tables) {
    batches.push_back(TableReader(resolved, table, std::ssize(batches), locations).Read(aligned));
  }
  FindSignConflicts(batches, locations);
  RequireNoErrors(locations, "features take every value, and position counts agree");
  const bool weighted = std::ranges::any_of(batches, &Rows::weighted);
  for (Rows& batch : batches) batch.weighted = weighted;
  return batches;
}

}  // namespace sparseprep::test
