#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/base/execution_context.h"
#include "core/ir/output_plan.h"
#include "core/rows/row_map.h"

namespace sparseprep {

// Keys that drop the same positions: an aligned group, or one key.
struct RemovalGroup {
  std::vector<int32_t> keys;
  // The keys whose ids decide which positions are removed. They must have no pending hash.
  std::vector<int32_t> filtered_keys;
};

// The ids that a filtered key must not keep.
struct IdFilter {
  const BoundsRule* FindBounds(int32_t key) const {
    return plans.empty() || !plans[key].bounds ? nullptr : &*plans[key].bounds;
  }

  // The same ids, in ascending order and as a set.
  std::vector<int64_t> dropped_ids;
  absl::flat_hash_set<int64_t> dropped_id_set;
  // If not empty, each key also drops the ids outside the bounds of its plan.
  std::span<const KeyPlan> plans;
};

// The physical rows of a group after the removal. It is empty if no position is removed.
struct FilteredGroup {
  Array<int32_t> lengths;
  // The ids and weights of each key, which `memory` owns.
  std::vector<Source> sources;
  std::vector<std::shared_ptr<const void>> memory;
};

// Returns one element for each of `groups`.
std::vector<FilteredGroup> FilterGroups(const RowMap& map, std::span<const RemovalGroup> groups,
                                        const IdFilter& filter, const ExecutionContext& context);

}  // namespace sparseprep
