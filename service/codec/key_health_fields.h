#pragma once

#include <array>
#include <cstdint>

#include "sparseprep/result.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {

struct KeyHealthField {
  int number;
  int64_t KeyHealth::* count;
};

inline constexpr auto kKeyHealthFields = std::to_array<KeyHealthField>({
    {v1::KeyHealth::kIdsFieldNumber, &KeyHealth::ids},
    {v1::KeyHealth::kNullsFieldNumber, &KeyHealth::nulls},
    {v1::KeyHealth::kUnknownTokensFieldNumber, &KeyHealth::unknown_tokens},
    {v1::KeyHealth::kIdsDroppedFieldNumber, &KeyHealth::ids_dropped},
    {v1::KeyHealth::kIdsTruncatedFieldNumber, &KeyHealth::ids_truncated},
});

static_assert(sizeof(KeyHealth) == kKeyHealthFields.size() * sizeof(int64_t),
              "Add the new member of KeyHealth to the proto and to kKeyHealthFields.");

}  // namespace sparseprep
