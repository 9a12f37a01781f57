#include "core/base/key_index.h"

#include <algorithm>
#include <numeric>

#include "core/base/located_error.h"

namespace sparseprep {

absl::StatusOr<KeyIndex> KeyIndex::Create(const Keys& keys) {
  KeyIndex index;
  index.keys_ = keys;
  index.indices_by_name_.resize(keys.size());
  std::ranges::iota(index.indices_by_name_, 0);
  const auto get_name = [&](int32_t key) -> std::string_view { return keys[key]; };
  std::ranges::sort(index.indices_by_name_, {}, get_name);
  const auto duplicate = std::ranges::adjacent_find(index.indices_by_name_, {}, get_name);
  if (duplicate != index.indices_by_name_.end()) {
    return MakeLocatedError(KeyLabel{keys[*duplicate]}, " appears twice; keys must be distinct");
  }
  return index;
}

std::optional<int32_t> KeyIndex::Find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(
      indices_by_name_, name, {}, [&](int32_t key) -> std::string_view { return keys_[key]; });
  if (found == indices_by_name_.end() || keys_[*found] != name) return std::nullopt;
  return *found;
}

}  // namespace sparseprep
