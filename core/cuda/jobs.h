// The jobs that a GPU can run. Every pointer in this file points to device memory.
#pragma once

#include <cstdint>
#include <variant>

#include "core/ir/id_rule.h"
#include "core/ir/row_chunk.h"
#include "core/ir/shard_rule.h"
#include "core/rows/outputs.h"

namespace sparseprep::cuda {

// A concatenation of chunks that each have at least one logical row. Row indices and id indices are
// global across the chunks.
struct ChunkList {
  const RowChunk* chunks;
  // Each chunk's key, as an index into the job's keys.
  const int32_t* keys;
  // The index of each chunk's first row and first id, followed by the totals.
  const int32_t* first_rows;
  const int32_t* first_ids;

  int32_t chunk_count;
  int32_t row_count;
  int32_t id_count;
  bool all_contiguous;
  // Whether every chunk has a uniform row length.
  bool all_uniform;
};

// The device form of a HashRule. Exactly one of the pointers is null.
struct DeviceHashRule {
  const MixHash* mix;
  const ModuloHash* modulo;
};

// The location of a key's rows on one of its shards.
struct Destination {
  int32_t shard;
  // A row's index plus this offset is its index in the result's lengths.
  int32_t row_offset;
  // A tile's index plus this offset is the index of its counter for this shard.
  int32_t counter_offset;
};

// An id below `limit` is in its table, and its shard rule reduces to at most one 32-bit division.
struct NarrowRule {
  enum class Kind : uint8_t { kIdentity, kBlock, kModulo };

  uint64_t limit = 0;
  Divider<uint32_t> divider{1};
  Kind kind = Kind::kIdentity;
};

// The device form of a KeyPlan. A rule is null if the key does not have it.
struct KeyRules {
  NarrowRule narrow;

  // If set, an id is dropped unless `keep_mask[its index - first_id]` is nonzero.
  const uint8_t* keep_mask;
  int32_t first_id;

  const BoundsRule* bounds;
  const DeviceHashRule* hashes;
  int32_t hash_count;
  const BoundsRule* table;

  const BlockRule* block;
  const BoundariesRule* boundaries;
  const ModuloRule* modulo;
  // Whether ids keep their global values, instead of becoming local to their shard.
  bool keep_ids;

  // One element for each shard that the rule can assign.
  const Destination* destinations;
  int32_t shard_count;
  // For kGather, an id's index plus this offset is its index in the result.
  int32_t id_offset;
};

struct KernelStatus {
  static constexpr int32_t kNoKey = INT32_MAX;

  // The first key that rejects an id.
  int32_t first_rejected_key;
  int32_t ids_zeroed;
};

enum class PartitionMethod {
  // Every key has one shard, and drops no ids.
  kGather,
  // Each warp counts the ids of a tile on each shard, and later scatters them.
  kTiles,
  // For keys with more shards than a warp can count in shared memory.
  kSort,
};

// The division of each chunk into tiles of equal cost, one for each warp. An id costs 1, and a row
// costs about as many lengths as it adds to the result.
struct Tiling {
  // Up to these limits, one warp's counters fit in the 48 KiB that every GPU gives a block.
  static constexpr int32_t kMaxTileCost = 4096;
  static constexpr int32_t kMaxShardCount = 1024;
  // Limits the size of a tile's row index.
  static constexpr int32_t kMinRowCost = 4;

  SP_HOST_DEVICE static constexpr int32_t GetRowCost(int32_t shard_count) {
    return shard_count > kMinRowCost ? shard_count : kMinRowCost;
  }

  // The index of each chunk's first tile, followed by the total.
  const int32_t* first_tiles;
  int32_t tile_count;
  int32_t tile_cost;
  // The range of the keys' row costs.
  int32_t min_row_cost;
  int32_t max_row_cost;

  // Each tile has a counter for each shard of its key. The counters are in the order of the result,
  // and this is the end of each shard's. Set only for kTiles.
  const int32_t* counter_ends;
  int32_t counter_count;
};

// Writes the result's tensors. The outputs have capacity for every id, including dropped ids.
struct PartitionJob {
  ChunkList rows;
  const KeyRules* keys;
  IdType id_type;
  PartitionMethod method;
  Tiling tiling;
  bool may_drop_ids;
  int32_t shard_count;
  int32_t length_count;

  Outputs out;
  // Must hold {kNoKey, 0} when the job starts.
  KernelStatus* status;
  // Receives the end offset of each shard's ids, unless the method is kGather.
  int32_t* shard_ends;
};

// A key whose ids decide which positions its group drops.
struct MaskedKey {
  // If set, the key drops its ids outside these bounds.
  const BoundsRule* bounds;
  int32_t group;
  // An id's index plus this offset is its index in the masks.
  int32_t mask_offset;
};

// Computes the masks of `drop`, or of `bounds` on aligned keys.
struct MaskJob {
  ChunkList rows;
  const MaskedKey* keys;
  // The ids that every key drops, in ascending order.
  const int64_t* dropped_ids;
  int32_t dropped_id_count;

  // Receives 1 for each position of each group that is kept, and 0 for the others.
  uint8_t* masks;
  int32_t mask_size;
  // Must be zero when the job starts. Set to 1 for each group that drops a position.
  int32_t* drops_ids;
};

// The random key of a hash, so that a client cannot construct colliding ids.
struct HashSeed {
  uint64_t mask;
  uint64_t first_factor;
  uint64_t second_factor;
};

// Finds, for each row, the first equal row in the same chunk.
struct MatchJob {
  ChunkList rows;
  bool weighted;
  HashSeed seed;

  int32_t* first_equal;
  // Set to 1 if different rows had the same fingerprint, which makes `first_equal` invalid.
  int32_t* collided;
};

// A key in a `dedup` group.
struct GroupMember {
  // Has one logical row per sample.
  RowChunk chunk;
  // The index of the key's first physical row in the preceding MatchJob.
  int32_t first_row;
};

// Encodes each sample of a group as the tuple of its members' matched row indices, so that a second
// MatchJob can find equal samples.
struct TupleJob {
  // One chunk for each group, with one row for each sample and one id for each member.
  ChunkList rows;
  int32_t sample_count;
  // The members of all groups, in group order.
  const GroupMember* members;
  const int32_t* first_equal;

  // The output, which is the memory that `rows` reads its ids from.
  int32_t* tuples;
};

// Dictionary-encodes the ids of each chunk, in order of first occurrence, for `unique`.
struct EncodeJob {
  // Contiguous chunks that each start at the first id of their source.
  ChunkList rows;
  HashSeed seed;

  int32_t* codes;
  // For each chunk in order, the index in the chunk of each distinct id's first occurrence.
  int32_t* first_indices;
  // The end of each chunk's `first_indices`.
  int32_t* distinct_ends;
};

using Job = std::variant<PartitionJob, MaskJob, MatchJob, TupleJob, EncodeJob>;

}  // namespace sparseprep::cuda
