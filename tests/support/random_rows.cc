#include "tests/support/random_rows.h"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/arrays.h"
#include "tests/support/rows.h"

namespace sparseprep::test {
namespace {

using Names = std::vector<std::string>;
using Items = std::vector<Item>;

// Stores `rows` in the tensors that `batch` has.
void WriteRows(const Rows& rows, Batch& batch) {
  const bool narrow = std::holds_alternative<Array<int32_t>>(batch.values);
  std::vector<int32_t> lengths, strides, inverse_indices;
  std::vector<int64_t> ids;
  std::vector<float> weights;
  for (const KeyRows& feature : rows.features) {
    strides.append_range(feature.strides);
    inverse_indices.append_range(feature.inverse_indices);
    for (const Row& row : feature.rows) {
      lengths.push_back(row.items.size());
      for (const Item& item : row.items) {
        ids.push_back(narrow ? static_cast<int32_t>(item.id) : item.id);
        weights.push_back(std::bit_cast<float>(item.weight_bits));
      }
    }
  }
  batch.lengths = MakeExactSizeArray<int32_t>(lengths);
  batch.values = StoreIds(ids, narrow);
  if (batch.weights) batch.weights = MakeExactSizeArray<float>(weights);
  if (batch.strides) batch.strides = MakeExactSizeArray<int32_t>(strides);
  if (batch.inverse_indices) batch.inverse_indices = MakeExactSizeArray<int32_t>(inverse_indices);
}

// Gives `feature` the row lengths and inverse indices of `model`, by repeating or removing its ids.
void AlignRows(const KeyRows& model, KeyRows& feature) {
  const std::vector<Row> own_rows = std::exchange(feature.rows, model.rows);
  feature.strides = model.strides;
  feature.inverse_indices = model.inverse_indices;
  for (size_t row = 0; row < feature.rows.size(); ++row) {
    const Items own = own_rows.empty() ? Items() : own_rows[row % own_rows.size()].items;
    Items& items = feature.rows[row].items;
    for (size_t position = 0; position < items.size(); ++position) {
      items[position] = own.empty() ? Item() : own[position % own.size()];
    }
  }
}

class RowEditor {
 public:
  RowEditor(RandomGenerator& rng, const Scale& scale, const Plan& plan, const Names& sharing_keys)
      : rng_(rng), scale_(scale), plan_(plan), sharing_keys_(sharing_keys) {}

  void Edit(Batch& batch) {
    Rows rows = ReadRows(batch, 0);
    for (KeyRows& feature : rows.features) {
      if (std::ranges::contains(sharing_keys_, feature.key)) ReduceIds(feature);
      AddOutOfRangeIds(feature);
      RepeatRows(feature, rows.sample_count);
    }
    for (const Names& group : plan_.aligned) {
      for (size_t member = 1; member < group.size(); ++member) {
        AlignRows(FindKey(rows, group[0]), FindKey(rows, group[member]));
      }
      batch.batch_size = rows.sample_count;
    }
    WriteRows(rows, batch);
    if (has_unsigned_keys_ && batch.id_type == IdType::kInt64) MarkUnsignedKeys(batch);
  }

 private:
  int64_t GetTableRows(const std::string& key) const {
    return plan_.tables.contains(key) ? plan_.tables.at(key) : 1;
  }

  void MarkUnsignedKeys(Batch& batch) {
    for (int32_t key = 0; key < std::ssize(batch.keys); ++key) {
      bool& is_unsigned =
          unsigned_by_key_.try_emplace(batch.keys[key], !rng_.BernoulliOneIn(3)).first->second;
      if (mixes_signs_) is_unsigned = rng_.BernoulliOneIn(2);
      if (is_unsigned) batch.unsigned_keys.push_back(key);
    }
  }

  // Maps the ids into the first rows of the table, so that they repeat across keys.
  void ReduceIds(KeyRows& feature) const {
    const uint64_t limit = std::min(GetTableRows(feature.key), shared_id_limit_);
    for (Row& row : feature.rows) {
      for (Item& item : row.items) item.id = static_cast<uint64_t>(item.id) % limit;
    }
  }

  void AddOutOfRangeIds(KeyRows& feature) {
    if (out_of_range_one_in_ == 0 || rng_.BernoulliOneIn(3)) return;
    const int64_t table_rows = GetTableRows(feature.key);
    for (Row& row : feature.rows) {
      for (Item& item : row.items) {
        if (!rng_.BernoulliOneIn(out_of_range_one_in_)) continue;
        item.id = rng_.Choose({-1, table_rows, item.id ^ (int64_t{1} << 32), ~item.id,
                               static_cast<int64_t>(rng_.NextBits())});
      }
    }
  }

  void PerturbRow(Items& items) {
    if (items.empty()) return items.push_back({});
    const int64_t last = std::ssize(items) - 1;
    Item& item = items[rng_.Choose({0, last, rng_.UniformBetween(0, last)})];
    switch (rng_.UniformBelow(5)) {
      case 0:
        item.id ^= int64_t{1} << rng_.Choose({0, 31, 32, 63});
        break;
      case 1:
        item.weight_bits ^= 1U << rng_.Choose({0, 31});
        break;
      case 2:
        return std::swap(item, items[0]);
      case 3:
        return items.pop_back();
      default:
        items.push_back({});  // A zero id is indistinguishable from padding.
    }
  }

  void RepeatRows(KeyRows& feature, int64_t sample_count) {
    if (pool_size_ == 0 || rng_.BernoulliOneIn(6)) return;
    const size_t max_length = 3 + (2 * scale_.max_ids / std::max<int64_t>(sample_count, 1));
    // Keys whose pool index depends only on the row index have duplicates in the same rows, as the
    // keys of a dedup group do.
    const int64_t index_pattern = rng_.UniformBelow(4);
    std::vector<Items>& pool = pools_[feature.key];
    for (Row& row : feature.rows) {
      if (std::ssize(pool) < pool_size_) pool.push_back(row.items);
      const int64_t index = index_pattern == 0 ? rng_.UniformBelow(pool_size_)
                                               : row.index / (index_pattern == 1 ? 1 : 3);
      const Items& source = pool[index % pool.size()];
      row.items.assign(source.begin(), source.begin() + std::min(source.size(), max_length));
      if (rng_.BernoulliOneIn(near_duplicate_one_in_)) PerturbRow(row.items);
    }
  }

  RandomGenerator& rng_;
  Scale scale_;
  const Plan& plan_;
  const Names& sharing_keys_;
  int64_t shared_id_limit_ = rng_.LogUniform(4 * scale_.max_ids);
  bool has_unsigned_keys_ = rng_.BernoulliOneIn(2);
  bool mixes_signs_ = rng_.BernoulliOneIn(8);
  PerKey<bool> unsigned_by_key_;
  int64_t out_of_range_one_in_ = rng_.Choose({0, 1, 2, 10, 1 + (scale_.max_ids / 4)});
  int64_t pool_size_ = rng_.Choose({0, 1, 3, rng_.LogUniform(scale_.max_samples)});
  int64_t near_duplicate_one_in_ = rng_.Choose({2, 8, 1000});
  // The pools persist between batches, so that rows also repeat across batches and storage widths.
  PerKey<std::vector<Items>> pools_;
};

}  // namespace

void EditRows(RandomGenerator& rng, const Scale& scale, const Names& sharing_keys,
              Request& request) {
  RowEditor editor(rng, scale, request.plan, sharing_keys);
  for (Batch& batch : request.batches) editor.Edit(batch);
}

}  // namespace sparseprep::test
