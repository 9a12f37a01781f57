#include "core/extract/load_group.h"

#include <algorithm>
#include <vector>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/extract/value_column.h"

namespace sparseprep {
namespace {

absl::Status LoadKey(const ExtractedKeyPlan& plan, std::string_view name,
                     const TableContext& context, LoadedKey& key) {
  key.plan = &plan;
  SP_ASSIGN_OR_RETURN(key.values, LoadFeature(*plan.feature, name, context));
  const bool is_map = key.values->is_map();
  if (!is_map && !plan.weight_column) return absl::OkStatus();

  const BatchLabel table{context.index, "table"};
  const int32_t column = plan.weight_column.value_or(plan.feature->column);
  key.weight_name = context.compiled_names[column];
  if (is_map && plan.weight_column) {
    return MakeLocatedError(table, ", ", KeyLabel{name},
                            ": is a map, which has its own weights; remove it from weights");
  }
  SP_ASSIGN_OR_RETURN(key.weights,
                      LoadValues(column, GetWeightConverter(), MapField::kValue, context));
  if (!is_map && key.weights->is_map()) {
    return MakeLocatedError(table, ", ", KeyLabel{key.weight_name, "column"},
                            ": is a map; expected numbers or lists of them as weights");
  }
  return absl::OkStatus();
}

struct NamedColumn {
  FeatureColumn* column;
  KeyLabel label;
};

// A reader gives a column that is all null a scalar type, so an absent scalar also matches a row
// that has no position.
absl::Status MatchRowLengths(std::span<const NamedColumn> columns, const TableContext& context) {
  const auto equals_first = [&](const NamedColumn& named) {
    return std::ranges::equal(named.column->lengths(), columns.front().column->lengths());
  };
  if (std::ranges::all_of(columns.subspan(1), equals_first)) return absl::OkStatus();
  for (int64_t row = 0; row < context.table.row_count; ++row) {
    const auto get_length = [row](const NamedColumn& named) {
      return named.column->lengths()[row];
    };
    const NamedColumn& shortest = *std::ranges::min_element(columns, {}, get_length);
    for (const NamedColumn& named : columns) {
      if (get_length(named) == get_length(shortest)) continue;
      if (get_length(shortest) == 0 && named.column->TryClearRow(row)) continue;
      return MakeLocatedError(
          BatchLabel{context.index, "table"}, ", ", named.label, ", ", RowLabel{row}, ": has ",
          get_length(named), " values, but ", shortest.label.unit, " ", Quote(shortest.label.name),
          " has ", get_length(shortest),
          "; aligned keys and weights need equal lengths, counting null elements");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadGroup(const ExtractPlan& plan, std::span<const int32_t> group,
                       const TableContext& context, std::span<LoadedKey> keys) {
  for (const int32_t key : group) {
    SP_RETURN_IF_ERROR(LoadKey(plan.key_plans[key], plan.keys[key], context, keys[key]));
  }
  if (group.size() == 1 && !keys[group.front()].weights) return absl::OkStatus();
  std::vector<NamedColumn> columns;
  for (const int32_t key : group) {
    columns.push_back({keys[key].values.get(), {plan.keys[key]}});
    if (!keys[key].weights) continue;
    columns.push_back({keys[key].weights.get(), {keys[key].weight_name, "column"}});
  }
  return MatchRowLengths(columns, context);
}

}  // namespace sparseprep
