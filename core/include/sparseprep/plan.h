// A plan lists the stages to apply to a request's batches. docs/stages.md defines each stage.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "sparseprep/feature.h"

namespace sparseprep {

template <class T>
using PerKey = std::map<std::string, T, std::less<>>;

enum class StageKind {
  // Changes which rows, or which part of each row, the result contains.
  kRow,
  // Transforms, filters or shards each id independently of the others.
  kId,
};

// Converts the columns of a request's tables to ids.
struct Extract {
  static constexpr std::string_view kName = "extract";
  static constexpr StageKind kKind = StageKind::kRow;

  // One for each key of the output. Default: every column that `weights` does not name, as ids.
  std::vector<Feature> features;
  // By key, the column that has a weight for each of its values. Other keys' weights are 1.
  PerKey<std::string> weights;
};

// Concatenates the samples of all batches.
struct Merge {
  static constexpr std::string_view kName = "merge";
  static constexpr StageKind kKind = StageKind::kRow;

  // Appends empty samples up to this batch size.
  std::optional<int64_t> pad_to;
};

// Produces one row per sample.
struct Expand {
  static constexpr std::string_view kName = "expand";
  static constexpr StageKind kKind = StageKind::kRow;
};

// Stores each distinct row once, with an inverse index from each sample to its row.
struct Dedup {
  static constexpr std::string_view kName = "dedup";
  static constexpr StageKind kKind = StageKind::kRow;

  // The keys of a group are deduplicated together, and share inverse indices. Every other key is
  // deduplicated separately.
  std::vector<std::vector<std::string>> groups;
  // Default: all keys. Every other key gets one row per sample.
  std::optional<std::vector<std::string>> keys;
};

// Keeps the first occurrence of each id in a key.
struct Unique {
  static constexpr std::string_view kName = "unique";
  static constexpr StageKind kKind = StageKind::kRow;

  // The keys of a group share a table and a partition rule. An id is kept once across them.
  std::vector<std::vector<std::string>> groups;
  // Default: all keys.
  std::optional<std::vector<std::string>> keys;
};

// Removes the given ids, such as padding.
struct Drop {
  static constexpr std::string_view kName = "drop";
  static constexpr StageKind kKind = StageKind::kRow;

  std::vector<int64_t> ids;
  // Default: all keys.
  std::optional<std::vector<std::string>> keys;
};

// Keeps, reorders and renames keys.
struct Select {
  static constexpr std::string_view kName = "select";
  static constexpr StageKind kKind = StageKind::kRow;

  // The keys of the output, in order.
  std::vector<std::string> keys;
  // For each of `keys`, the input key that it copies; a source may repeat. Default: `keys`.
  std::vector<std::string> sources;
};

// Limits the length of each row.
struct Truncate {
  static constexpr std::string_view kName = "truncate";
  static constexpr StageKind kKind = StageKind::kRow;

  enum class Keep { kFirst, kLast };

  // One maximum length for all keys, or one for each listed key.
  std::variant<int64_t, PerKey<int64_t>> limit;
  Keep keep = Keep::kFirst;
};

// Maps raw ids into their tables.
struct Hash {
  static constexpr std::string_view kName = "hash";
  static constexpr StageKind kKind = StageKind::kId;

  enum class Method { kMix, kModulo };

  // Default: all keys.
  std::optional<std::vector<std::string>> keys;
  Method method = Method::kMix;
  // The seed of kMix.
  uint64_t salt = 0;
  // Replaces `salt` for these keys.
  PerKey<uint64_t> salts;
  // No id maps to this many first rows of a table.
  int64_t reserve = 0;
};

// Rejects, drops or zeroes the ids that are outside their tables.
struct Bounds {
  static constexpr std::string_view kName = "bounds";
  static constexpr StageKind kKind = StageKind::kId;

  enum class OnError { kReject, kDrop, kZero };

  OnError on_error = OnError::kReject;
  // Default: all keys.
  std::optional<std::vector<std::string>> keys;
};

// Splits each row's ids over shards.
struct Partition {
  static constexpr std::string_view kName = "partition";
  static constexpr StageKind kKind = StageKind::kId;

  enum class By { kBlock, kModulo };
  enum class OutOfRange { kReject, kSpread };

  int64_t shards = 1;
  By by = By::kBlock;
  OutOfRange out_of_range = OutOfRange::kReject;

  // Uneven blocks: each shard's first id, then the table's row count.
  PerKey<std::vector<int64_t>> boundaries;
  // Splits the table into this many blocks. Each shard gets an equal, contiguous range of blocks.
  PerKey<int64_t> total_blocks;
  // The shards that contain a key, in block order. A key that is not listed is on all shards.
  PerKey<std::vector<int64_t>> placement;

  bool keep_ids = false;
  bool positions = false;
  bool permutation = false;

  // Applies `keep_ids` to these keys only.
  std::vector<std::string> keep_ids_keys;
  // Keys whose tables every rank replicates. `Health::shard_imbalance` excludes their ids.
  std::vector<std::string> data_parallel;
};

using Stage = std::variant<Merge, Expand, Dedup, Select, Truncate, Hash, Bounds, Partition, Extract,
                           Drop, Unique>;

struct Plan {
  // The row count of each key's embedding table.
  PerKey<int64_t> tables;
  std::vector<Stage> stages;
  // Groups of keys whose rows have equal lengths. A position that a stage removes from one key of a
  // group is removed from all.
  std::vector<std::vector<std::string>> aligned;
};

// Returns the distinct names of the columns that `extract` reads, or nullopt if it reads them all.
std::optional<std::vector<std::string>> ListRequiredColumns(const Extract& extract);

}  // namespace sparseprep
