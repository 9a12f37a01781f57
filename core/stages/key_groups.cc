#include "core/stages/key_groups.h"

#include <utility>

namespace sparseprep {

KeyGroups AddUngroupedKeys(KeyGroups groups, size_t key_count) {
  std::vector<bool> is_grouped(key_count);
  for (const std::vector<int32_t>& group : groups) {
    for (const int32_t key : group) is_grouped[key] = true;
  }
  for (size_t key = 0; key < key_count; ++key) {
    if (!is_grouped[key]) groups.push_back({static_cast<int32_t>(key)});
  }
  return groups;
}

std::vector<RemovalGroup> PlanRemoval(std::span<const int32_t> keys, CompileContext& context) {
  std::vector<bool> is_filtered(context.keys().size());
  for (const int32_t key : keys) is_filtered[key] = true;
  std::vector<RemovalGroup> groups;
  for (std::vector<int32_t>& members :
       AddUngroupedKeys(context.aligned_groups, is_filtered.size())) {
    RemovalGroup group{.keys = std::move(members)};
    for (const int32_t key : group.keys) {
      if (is_filtered[key]) group.filtered_keys.push_back(key);
    }
    if (group.filtered_keys.empty()) continue;
    if (!context.can_fuse_with_extract.empty()) {
      for (const int32_t key : group.keys) context.can_fuse_with_extract[key] = false;
    }
    groups.push_back(std::move(group));
  }
  return groups;
}

}  // namespace sparseprep
