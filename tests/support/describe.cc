#include <array>
#include <utility>

#include "tests/support/compare.h"
#include "tests/support/format.h"

namespace sparseprep::test {
namespace {

using Names = std::vector<std::string>;

std::string DescribeKeys(const std::optional<Names>& keys) {
  return keys ? FormatExcerpt(*keys) : "all";
}

std::string DescribeGroups(const std::vector<Names>& groups) {
  std::string text;
  for (const Names& group : groups) text += " " + FormatExcerpt(group);
  return text;
}

std::string DescribeFeature(const Feature& feature) {
  constexpr std::array kKinds = {"", "Ids", "Text", "Hex", "Buckets", "Vocabulary", "Cross"};
  std::string text =
      Concatenate(feature.key, "=", kKinds[feature.kind.index()], "(", feature.column.value_or(""));
  if (const auto* options = std::get_if<feature::Text>(&feature.kind)) {
    text += " separator=" + Quote(options->separator);
  } else if (const auto* cross = std::get_if<feature::Cross>(&feature.kind)) {
    for (const Feature& input : cross->inputs) text += " " + DescribeFeature(input);
  }
  return text + ")";
}

std::string DescribeStage(const Extract& stage) {
  std::string text = "extract";
  for (const Feature& feature : stage.features) text += " " + DescribeFeature(feature);
  for (const auto& [key, column] : stage.weights) text += Concatenate(" ", key, "*", column);
  return text;
}

std::string DescribeStage(const Drop& stage) {
  return Concatenate("drop ", FormatExcerpt(stage.ids), " from ", DescribeKeys(stage.keys));
}

std::string DescribeStage(const Unique& stage) {
  return "unique " + DescribeKeys(stage.keys) + DescribeGroups(stage.groups);
}

std::string DescribeStage(const Merge& merge) {
  return merge.pad_to ? Concatenate("merge pad_to=", *merge.pad_to) : "merge";
}

std::string DescribeStage(const Expand& /*expand*/) { return "expand"; }

std::string DescribeStage(const Dedup& stage) {
  return "dedup " + DescribeKeys(stage.keys) + DescribeGroups(stage.groups);
}

std::string DescribeStage(const Select& stage) {
  return Concatenate("select ", FormatExcerpt(stage.keys), " from ", FormatExcerpt(stage.sources));
}

std::string DescribeStage(const Truncate& stage) {
  std::string text = stage.keep == Truncate::Keep::kLast ? "truncate last" : "truncate first";
  if (const auto* limit = std::get_if<int64_t>(&stage.limit)) return Concatenate(text, " ", *limit);
  for (const auto& [key, limit] : std::get<1>(stage.limit)) {
    text += Concatenate(" ", key, "=", limit);
  }
  return text;
}

std::string DescribeStage(const Hash& stage) {
  std::string text = Concatenate("hash ", DescribeKeys(stage.keys),
                                 stage.method == Hash::Method::kMix ? " mix" : " modulo",
                                 " reserve=", stage.reserve, " salt=", stage.salt);
  for (const auto& [key, salt] : stage.salts) text += Concatenate(" ", key, "=", salt);
  return text;
}

std::string DescribeStage(const Bounds& stage) {
  constexpr std::array kActions = {"reject", "drop", "zero"};
  return Concatenate("bounds ", kActions[std::to_underlying(stage.on_error)], " ",
                     DescribeKeys(stage.keys));
}

std::string DescribeStage(const Partition& stage) {
  std::string text = Concatenate(
      "partition ", stage.shards, stage.by == Partition::By::kModulo ? " modulo" : " block",
      stage.out_of_range == Partition::OutOfRange::kSpread ? " spread" : "",
      stage.keep_ids ? " keep_ids" : "", stage.positions ? " positions" : "",
      stage.permutation ? " permutation" : "",
      " keep_ids_keys=", FormatExcerpt(stage.keep_ids_keys),
      " data_parallel=", FormatExcerpt(stage.data_parallel));
  for (const auto& [key, boundaries] : stage.boundaries) {
    text += Concatenate(" ", key, "=", FormatExcerpt(boundaries));
  }
  for (const auto& [key, block_count] : stage.total_blocks) {
    text += Concatenate(" ", key, ":", block_count);
  }
  for (const auto& [key, shards] : stage.placement) {
    text += Concatenate(" ", key, " on ", FormatExcerpt(shards));
  }
  return text;
}

std::string DescribeBatch(const Batch& batch) {
  std::string text = Concatenate(
      "batch ", FormatExcerpt(batch.keys), batch.id_type == IdType::kInt32 ? " int32" : " int64",
      " stored in ", batch.values.index() == 0 ? 32 : 64, batch.weights ? " weighted" : "");
  text += " unsigned_keys=" + FormatExcerpt(batch.unsigned_keys);
  if (batch.batch_size) text += Concatenate(" batch_size=", *batch.batch_size);
  if (batch.strides) {
    text += Concatenate(" ranks=", batch.ranks, " strides=", FormatExcerpt(*batch.strides));
  }
  if (batch.inverse_indices) text += "\n  inverse " + FormatExcerpt(*batch.inverse_indices);
  return text + "\n  lengths " + FormatExcerpt(batch.lengths) + "\n  values " +
         std::visit([](const auto& ids) { return FormatExcerpt(ids); }, batch.values);
}

std::string DescribeChunk(const ColumnChunk& chunk) {
  std::string text = Concatenate(chunk.format, "[", chunk.offset, "+", chunk.length, "]");
  for (const ColumnChunk& child : chunk.children) text += "<" + DescribeChunk(child) + ">";
  return chunk.dictionary ? text + "{" + DescribeChunk(*chunk.dictionary) + "}" : text;
}

std::string DescribeTable(const Table& table) {
  std::string text = Concatenate("table of ", table.row_count, " rows");
  for (size_t column = 0; column < std::min(table.names.size(), table.columns.size()); ++column) {
    text += "\n  " + table.names[column] + ":";
    for (const ColumnChunk& chunk : table.columns[column]) text += " " + DescribeChunk(chunk);
  }
  return text;
}

}  // namespace

std::string DescribeRequest(const Request& request) {
  constexpr size_t kMaxPrintedBatches = 4;
  std::string text = "tables";
  for (const auto& [key, row_count] : request.plan.tables) {
    text += Concatenate(" ", key, "=", row_count);
  }
  text += "\naligned" + DescribeGroups(request.plan.aligned);
  for (const Stage& stage : request.plan.stages) {
    text += "\n" + std::visit([](const auto& options) { return DescribeStage(options); }, stage);
  }
  for (size_t index = 0; index < std::min(request.batches.size(), kMaxPrintedBatches); ++index) {
    text += "\n" + DescribeBatch(request.batches[index]);
  }
  for (size_t index = 0; index < std::min(request.tables.size(), kMaxPrintedBatches); ++index) {
    text += "\n" + DescribeTable(request.tables[index]);
  }
  return text + Concatenate("\nbatch count: ", request.batches.size() + request.tables.size());
}

}  // namespace sparseprep::test
