#include "tests/support/rows.h"

#include <algorithm>
#include <bit>
#include <format>
#include <numeric>
#include <set>
#include <span>

#include "tests/support/arrays.h"

namespace sparseprep::test {
namespace {

int64_t Sum(std::span<const int32_t> items) {
  return std::accumulate(items.begin(), items.end(), int64_t{0});
}

std::vector<int32_t> GetMatrixRow(const Array<int32_t>& matrix, int64_t row, int64_t width) {
  return {matrix.begin() + row * width, matrix.begin() + (row + 1) * width};
}

void ReadStrides(const Batch& batch, Rows& rows) {
  Require(batch.ranks >= 1, "there is at least one rank");
  Require(batch.ranks <= INT32_MAX, "ranks fits in 32 bits, even with no keys");
  Require(std::ssize(*batch.strides) == Int128{batch.ranks} * std::ssize(batch.keys),
          "strides has shape [keys][ranks]");
  for (const int32_t stride : *batch.strides) Require(stride >= 0, "strides are not negative");
  for (size_t key = 0; key < batch.keys.size(); ++key) {
    rows.features[key].strides = GetMatrixRow(*batch.strides, key, batch.ranks);
  }
}

int64_t InferBatchSize(const Batch& batch, const Rows& rows) {
  if (batch.batch_size) return *batch.batch_size;
  if (batch.keys.empty()) return 0;
  if (batch.inverse_indices) return batch.inverse_indices->size() / batch.keys.size();
  if (!batch.strides) return batch.lengths.size() / batch.keys.size();
  int64_t max_row_count = 0;
  for (const KeyRows& feature : rows.features) {
    max_row_count = std::max(max_row_count, Sum(feature.strides));
  }
  return max_row_count;
}

void ReadLengths(const Batch& batch, int64_t batch_index, Rows& rows) {
  const auto count_rows = [](const KeyRows& feature) { return Sum(feature.strides); };
  int64_t total_row_count = 0;
  for (const KeyRows& feature : rows.features) total_row_count += count_rows(feature);
  Require(total_row_count == std::ssize(batch.lengths), "every row has a length");

  std::vector<std::string> locations;
  const int32_t* length = batch.lengths.begin();
  for (KeyRows& feature : rows.features) {
    for (int64_t row = 0; row < count_rows(feature); ++row, ++length) {
      if (*length >= 0) continue;
      locations.push_back(FormatLocation(batch_index, feature.key, "row", row, "length", *length));
    }
  }
  RequireNoErrors(locations, "lengths are not negative");
  Require(std::cmp_equal(Sum(batch.lengths.span()), Size(batch.values)),
          "the sum of lengths equals the id count");

  length = batch.lengths.begin();
  for (KeyRows& feature : rows.features) {
    for (int64_t row = 0; row < count_rows(feature); ++row) {
      feature.rows.push_back({std::vector<Item>(*length++), batch_index, row});
    }
  }
}

void ReadItems(const Batch& batch, Rows& rows) {
  const std::vector<int64_t> ids = Widen(batch.values);
  Require(!batch.weights || batch.weights->size() == ids.size(), "every id has a weight");
  size_t id_index = 0;
  for (KeyRows& feature : rows.features) {
    for (Row& row : feature.rows) {
      for (Item& item : row.items) {
        item.id = ids[id_index];
        if (batch.weights) item.weight_bits = std::bit_cast<uint32_t>((*batch.weights)[id_index]);
        feature.has_input_ids = true;
        feature.has_top_bit |= item.id < 0;
        ++id_index;
      }
    }
  }
}

void ReadInverseIndices(const Batch& batch, int64_t batch_index, Rows& rows) {
  Require(std::ssize(*batch.inverse_indices) == Int128{rows.sample_count} * std::ssize(batch.keys),
          "inverse_indices has shape [keys][batch_size]");
  std::vector<std::string> locations;
  for (size_t key = 0; key < batch.keys.size(); ++key) {
    KeyRows& feature = rows.features[key];
    feature.inverse_indices = GetMatrixRow(*batch.inverse_indices, key, rows.sample_count);
    for (int64_t sample = 0; sample < rows.sample_count; ++sample) {
      const int32_t row = feature.inverse_indices[sample];
      if (row >= 0 && row < std::ssize(feature.rows)) continue;
      locations.push_back(
          FormatLocation(batch_index, feature.key, "sample", sample, "inverse index", row));
    }
  }
  RequireNoErrors(locations, "inverse indices are less than their key's row count");
}

void ReadUnsignedKeys(const Batch& batch, Rows& rows) {
  int32_t previous = -1;
  for (const int32_t key : batch.unsigned_keys) {
    Require(batch.id_type == IdType::kInt64, "only int64 ids are unsigned");
    Require(key > previous && key < std::ssize(batch.keys), "unsigned_keys are ascending indices");
    rows.features[previous = key].is_unsigned = true;
  }
}

}  // namespace

void Require(bool condition, const char* rule) {
  if (!condition) throw ExpectedError{rule};
}

void RequireNoErrors(std::vector<std::string> locations, const char* rule) {
  if (!locations.empty()) throw ExpectedError{rule, std::move(locations)};
}

Rows ReadRows(const Batch& batch, int64_t batch_index) {
  Require(std::set(batch.keys.begin(), batch.keys.end()).size() == batch.keys.size(),
          "keys are distinct");
  Require(batch.id_type == IdType::kInt64 || std::holds_alternative<Array<int32_t>>(batch.values),
          "int32 ids are stored in 32 bits");
  Rows rows{.id_type = batch.id_type,
            .ranks = batch.ranks,
            .weighted = batch.weights.has_value(),
            .has_strides = batch.strides || batch.inverse_indices,
            .has_inverse_indices = batch.inverse_indices.has_value()};
  for (const std::string& key : batch.keys) rows.features.push_back({.key = key});
  if (batch.strides) ReadStrides(batch, rows);
  rows.sample_count = InferBatchSize(batch, rows);
  Require(rows.sample_count >= 0, "the batch size is not negative");
  if (!batch.strides) {
    for (KeyRows& feature : rows.features) feature.strides.assign(1, rows.sample_count);
  }
  ReadLengths(batch, batch_index, rows);
  ReadItems(batch, rows);
  if (batch.inverse_indices) ReadInverseIndices(batch, batch_index, rows);
  ReadUnsignedKeys(batch, rows);
  return rows;
}

KeyRows& FindKey(Rows& batch, const std::string& key) {
  const auto feature = std::ranges::find(batch.features, key, &KeyRows::key);
  Require(feature != batch.features.end(), "options name only keys of the batch");
  return *feature;
}

std::vector<KeyRows*> GetAlignedKeys(Rows& batch, KeyRows& feature) {
  if (!feature.aligned_group) return {&feature};
  std::vector<KeyRows*> members;
  for (KeyRows& other : batch.features) {
    if (other.aligned_group == feature.aligned_group) members.push_back(&other);
  }
  return members;
}

std::vector<std::string> GetKeys(const Rows& batch) {
  std::vector<std::string> keys;
  keys.reserve(batch.features.size());
  for (const KeyRows& feature : batch.features) keys.push_back(feature.key);
  return keys;
}

int64_t CountIds(const KeyRows& feature) {
  int64_t id_count = 0;
  for (const Row& row : feature.rows) id_count += std::ssize(row.items);
  return id_count;
}

std::string FormatLocation(int64_t batch, const std::string& key, const char* unit, int64_t index,
                           const char* field, Int128 value) {
  return std::format("batch {}, key \"{}\", {} {}: {} {} ", batch, key, unit, index, field, value);
}

}  // namespace sparseprep::test
