#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/execution_context.h"
#include "core/cpu/encode_ids.h"
#include "core/rows/key_output.h"

namespace sparseprep {

// The logical ids and weights of several keys, concatenated.
struct IdGroup {
  std::span<const KeyOutput> keys;
  Column ids;
  Column weights;
  int32_t id_count = 0;
};

// The input of `unique`. It cannot be copied, because `groups` point into the other members.
struct IdGroups {
  IdGroups() = default;
  IdGroups(IdGroups&&) = default;

  std::vector<IdGroup> groups;
  // The keys of all groups, in group order, and their total extent.
  std::vector<KeyOutput> keys;
  Extent extent;
  // The ids and weights of the groups that cannot be read in place.
  Result copy;
};

// Returns the ids of each list of keys in `key_groups`, after the hashes of `plans`. Fails before
// it reads an id if reverse indices for them would exceed a size limit.
absl::StatusOr<IdGroups> ReadIdGroups(const RowMap& map,
                                      std::span<const std::vector<int32_t>> key_groups,
                                      std::span<const KeyPlan> plans,
                                      const ExecutionContext& context);

// A group's ids, dictionary-encoded in order of first occurrence.
struct GroupEncoding {
  const int32_t* codes = nullptr;
  // The index in the group of each distinct id's first occurrence.
  std::span<const int32_t> first_indices;
  IdEncoding ranges;
};

struct EncodedIdGroups {
  std::vector<GroupEncoding> groups;
  // The memory that `groups` point into.
  Buffer<int32_t> codes;
  Buffer<int32_t> first_indices;
};

EncodedIdGroups EncodeIdGroups(const IdGroups& input, const ExecutionContext& context);

}  // namespace sparseprep
