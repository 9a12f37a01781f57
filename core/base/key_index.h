#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sparseprep/keys.h"

namespace sparseprep {

// Maps key names to their indices.
class KeyIndex {
 public:
  // Fails if a name repeats.
  static absl::StatusOr<KeyIndex> Create(const Keys& keys);

  const Keys& keys() const { return keys_; }
  std::optional<int32_t> Find(std::string_view name) const;

 private:
  Keys keys_;
  std::vector<int32_t> indices_by_name_;
};

}  // namespace sparseprep
