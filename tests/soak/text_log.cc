#include "tests/soak/text_log.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/columns.h"

namespace sparseprep::soak {
namespace {

using test::LogicalColumn;

constexpr int64_t kHashedRowCount = 1'000'000;
constexpr int kMaxHistoryLength = 12;

// Row `i` has the strings from `offsets[i]` to `offsets[i + 1]`, or only string `i` by default.
LogicalColumn MakeLogicalColumn(std::string name, const std::vector<std::string>& strings,
                                const std::vector<int32_t>& offsets = {}) {
  LogicalColumn column{.name = std::move(name), .type = {.kind = test::ValueType::Kind::kString}};
  if (offsets.empty()) {
    for (const std::string& string : strings)
      column.cells.emplace_back().values.emplace_back(string);
    return column;
  }
  column.shape = LogicalColumn::Shape::kList;
  for (size_t row = 0; row + 1 < offsets.size(); ++row) {
    column.cells.emplace_back().values.assign(strings.begin() + offsets[row],
                                              strings.begin() + offsets[row + 1]);
  }
  return column;
}

}  // namespace

test::Request GenerateTextLogRequest(int32_t row_count, std::mt19937& random) {
  const auto generate_token = [&] { return "id" + std::to_string(random() % 100'000); };
  const std::vector<std::string> dictionary = {"br", "de", "", "in", "jp", "us"};
  std::vector<std::string> sites, items, countries, tags;
  std::vector<int32_t> history_offsets = {0};
  std::vector<int32_t> country_indices;
  for (int32_t row = 0; row < row_count; ++row) {
    sites.push_back(random() % 10 == 0 ? "" : generate_token());
    for (auto count = random() % (kMaxHistoryLength + 1); count > 0; --count) {
      items.push_back(generate_token());
    }
    history_offsets.push_back(items.size());
    countries.push_back(dictionary[country_indices.emplace_back(random() % dictionary.size())]);
    tags.push_back(generate_token() + "|" + generate_token());
  }
  ColumnChunk country = test::MakeNumberChunk("i", country_indices);
  country.dictionary = std::make_shared<ColumnChunk>(test::MakeStringChunk(dictionary));

  Extract extract;
  Plan plan;
  for (const std::string key : {"site", "history", "country", "tags"}) {
    extract.features.push_back({.key = key, .kind = feature::Text{key == "tags" ? "|" : ""}});
    plan.tables[key] = kHashedRowCount;
  }
  plan.stages = {extract, Hash{}, Partition{.shards = 4}};
  const Table table = test::MakeTable(
      {{"site", test::MakeStringChunk(sites)},
       {"history", test::MakeListChunk(history_offsets, test::MakeStringChunk(items))},
       {"country", country},
       {"tags", test::MakeStringChunk(tags)}});
  const test::LogicalTable logical_table{
      .columns = {MakeLogicalColumn("site", sites),
                  MakeLogicalColumn("history", items, history_offsets),
                  MakeLogicalColumn("country", countries), MakeLogicalColumn("tags", tags)},
      .row_count = row_count};
  return {.plan = plan, .tables = {table}, .logical_tables = {logical_table}};
}

}  // namespace sparseprep::soak
