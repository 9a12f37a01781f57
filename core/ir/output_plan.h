#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/ir/id_rule.h"
#include "core/ir/shard_rule.h"
#include "sparseprep/result.h"

namespace sparseprep {

// The operations on each id of one key, in execution order. Any sequence of id stages
// reduces to this form, because after one `bounds` or `hash` no id is outside the key's table.
struct KeyPlan {
  std::optional<BoundsRule> bounds;
  std::vector<HashRule> hashes;

  // If set, an id outside [0, reject_outside) fails the request.
  std::optional<int64_t> reject_outside;

  // Assigns each id a shard and a new value. If unset, ids are copied unchanged to one shard.
  std::optional<ShardRule> shard_rule;
  // Maps each shard index of `shard_rule` to an output shard. If empty, the mapping is the
  // identity.
  std::vector<int32_t> placement;
  // Whether the rule only selects the shard, and leaves the id unchanged.
  bool keep_ids = false;
  // Whether the shard imbalance excludes this key.
  bool data_parallel = false;

  // The maximum output id, if the plan alone determines it.
  std::optional<int64_t> max_id;

  // Valid until `partition` is compiled: before it, only `bounds` and `hash` set `max_id`.
  bool IdsAreInTable() const { return max_id.has_value(); }
  bool FitsInt32() const { return max_id && *max_id <= INT32_MAX; }
  bool DropsIds() const { return bounds && bounds->on_error == Bounds::OnError::kDrop; }
  // Returns the limit, if any, such that an input id outside [0, limit) fails the request.
  std::optional<int64_t> GetRejectLimit() const {
    if (!bounds) return reject_outside;
    return bounds->on_error == Bounds::OnError::kReject ? std::optional(bounds->row_count)
                                                        : std::nullopt;
  }
  bool ChangesIds() const {
    return shard_rule || !hashes.empty() ||
           (bounds && bounds->on_error != Bounds::OnError::kReject);
  }
};

// Makes the modulo rules among `hashes` read ids as unsigned.
inline void MarkUnsigned(std::vector<HashRule>& hashes) {
  for (HashRule& hash : hashes) {
    if (auto* modulo = std::get_if<ModuloHash>(&hash)) modulo->is_unsigned = true;
  }
}

// Bit i is set if kPerIdOutputs[i] is requested.
using PerIdOutputSet = std::bitset<kPerIdOutputCount>;

// The compiled form of the id stages. MaterializeResult applies it while it writes the result.
struct OutputPlan {
  std::vector<KeyPlan> keys;

  bool partitioned = false;
  // The indices of all shards, in order.
  std::vector<int32_t> shards = {0};
  // Whether any key has a placement.
  bool has_placement = false;
  PerIdOutputSet per_id_outputs;
};

}  // namespace sparseprep
