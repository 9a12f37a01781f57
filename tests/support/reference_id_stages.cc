// The reference implementation of the stages that change or remove single ids.

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>
#include <utility>

#include "tests/support/reference_stages.h"

namespace sparseprep::test {
namespace {

int64_t GetTableRows(const State& state, const std::string& key) {
  Require(state.tables.contains(key), "hash and bounds need a table");
  return state.tables.at(key);
}

bool IsOutOfRange(int64_t id, int64_t table_rows) { return id < 0 || id >= table_rows; }

// Returns the distinct keys that a stage's `keys` option selects.
std::set<std::string> SelectKeys(const std::optional<std::vector<std::string>>& option,
                                 Rows& batch) {
  const std::vector<std::string> keys = option.value_or(GetKeys(batch));
  for (const std::string& key : keys) FindKey(batch, key);
  return {keys.begin(), keys.end()};
}

// Removes each id of `feature` that satisfies `is_dropped`, and its position from aligned keys.
void DropIds(KeyRows& feature, const std::function<bool(int64_t)>& is_dropped, State& state) {
  const std::vector<KeyRows*> members = GetAlignedKeys(state.batch, feature);
  for (size_t row = 0; row < feature.rows.size(); ++row) {
    const std::vector<Item> tested = feature.rows[row].items;
    for (KeyRows* member : members) {
      std::vector<Item>& kept = member->rows[row].items;
      const std::vector<Item> items = std::exchange(kept, {});
      for (size_t position = 0; position < items.size(); ++position) {
        if (!is_dropped(tested[position].id)) kept.push_back(items[position]);
      }
      member->health.ids_dropped += items.size() - kept.size();
      state.health.ids_dropped += items.size() - kept.size();
    }
  }
}

void TruncateRows(int64_t limit, Truncate::Keep keep, KeyRows& feature, Health& health) {
  for (Row& row : feature.rows) {
    const int64_t excess = std::ssize(row.items) - limit;
    if (excess <= 0) continue;
    const auto first_removed = row.items.begin() + (keep == Truncate::Keep::kFirst ? limit : 0);
    row.items.erase(first_removed, first_removed + excess);
    feature.health.ids_truncated += excess;
    health.ids_truncated += excess;
  }
}

int64_t HashId(Int128 id, int64_t row_count, Hash::Method method, uint64_t salt) {
  if (method == Hash::Method::kModulo) return (id % row_count + row_count) % row_count;
  std::array<uint8_t, 8> bytes{};
  for (size_t byte = 0; byte < bytes.size(); ++byte) bytes[byte] = id >> (8 * byte);
  return (Int128{XXH3_64bits_withSeed(bytes.data(), bytes.size(), salt)} * row_count) >> 64;
}

}  // namespace

void ApplyStage(const Drop& stage, State& state) {
  const std::set ids(stage.ids.begin(), stage.ids.end());
  for (const std::string& key : SelectKeys(stage.keys, state.batch)) {
    DropIds(FindKey(state.batch, key), [&](int64_t id) { return ids.contains(id); }, state);
  }
}

void ApplyStage(const Truncate& stage, State& state) {
  PerKey<int64_t> limits;
  if (const auto* limit = std::get_if<int64_t>(&stage.limit)) {
    Require(*limit >= 0, "limits are not negative");
    for (const std::string& key : GetKeys(state.batch)) limits[key] = *limit;
  } else {
    limits = std::get<PerKey<int64_t>>(stage.limit);
  }
  for (const auto& [key, limit] : limits) {
    Require(limit >= 0, "limits are not negative");
    for (KeyRows* member : GetAlignedKeys(state.batch, FindKey(state.batch, key))) {
      TruncateRows(limit, stage.keep, *member, state.health);
    }
  }
}

void ApplyStage(const Hash& stage, State& state) {
  const std::set<std::string> keys = SelectKeys(stage.keys, state.batch);
  for (const auto& [key, salt] : stage.salts) Require(keys.contains(key), "salts name hashed keys");
  Require(stage.reserve >= 0, "reserve is not negative");
  for (const std::string& key : keys) {
    KeyRows& feature = FindKey(state.batch, key);
    const int64_t table_rows = GetTableRows(state, key);
    Require(state.batch.id_type == IdType::kInt64 || table_rows <= int64_t{1} << 31,
            "hashed ids fit their type");
    Require(stage.reserve < table_rows, "reserve leaves a row");
    const uint64_t salt = stage.salts.contains(key) ? stage.salts.at(key) : stage.salt;
    for (Row& row : feature.rows) {
      for (Item& item : row.items) {
        item.id = stage.reserve + HashId(feature.InterpretId(item.id), table_rows - stage.reserve,
                                         stage.method, salt);
      }
    }
    feature.is_unsigned = false;
  }
}

void ApplyStage(const Bounds& stage, State& state) {
  std::vector<std::string> locations;
  for (const std::string& key : SelectKeys(stage.keys, state.batch)) {
    KeyRows& feature = FindKey(state.batch, key);
    const int64_t table_rows = GetTableRows(state, key);
    if (stage.on_error == Bounds::OnError::kReject) {
      FindOutOfRangeIds(feature, table_rows, locations);
    } else if (stage.on_error == Bounds::OnError::kDrop) {
      DropIds(feature, [&](int64_t id) { return IsOutOfRange(id, table_rows); }, state);
    } else {
      for (Row& row : feature.rows) {
        for (Item& item : row.items) {
          if (IsOutOfRange(item.id, table_rows)) item.id = 0, ++state.health.ids_zeroed;
        }
      }
    }
  }
  RequireNoErrors(locations, "ids are in the range of their tables");
}

void FindOutOfRangeIds(const KeyRows& feature, int64_t table_rows,
                       std::vector<std::string>& locations) {
  for (const Row& row : feature.rows) {
    for (const Item& item : row.items) {
      if (!IsOutOfRange(item.id, table_rows)) continue;
      locations.push_back(FormatLocation(row.batch, feature.request_key.value_or(feature.key),
                                         "row", row.index, "id", feature.InterpretId(item.id)));
    }
  }
}

}  // namespace sparseprep::test
