#include "core/rows/key_checks.h"

#include <algorithm>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/rows/id_errors.h"

namespace sparseprep {
namespace {

absl::Status CheckAlignedPair(const RowMap& map, int32_t first_key, int32_t key) {
  int64_t first_row = 0;
  for (size_t i = 0; i < map.rows[key].chunks.size(); ++i) {
    const RowChunk& expected = map.rows[first_key].chunks[i];
    const RowChunk& chunk = map.rows[key].chunks[i];
    if (chunk.physical_row_count != expected.physical_row_count ||
        (chunk.inverse != nullptr &&
         !std::equal(chunk.inverse, chunk.inverse + chunk.sample_count, expected.inverse))) {
      return MakeLocatedError(BatchLabel{chunk.source->batch}, ", ", KeyLabel{map.keys[key]},
                              ": its strides or inverse indices differ from those of key ",
                              Quote(map.keys[first_key]), ", which it is aligned with");
    }
    const int32_t* end = chunk.lengths + chunk.physical_row_count;
    if (const auto [length, other] = std::mismatch(chunk.lengths, end, expected.lengths);
        length != end) {
      return PrependRowLocation(
          MakeInvalidArgumentError("has ", *length, " ids, but key ", Quote(map.keys[first_key]),
                                   ", which it is aligned with, has ", *other),
          map, key, first_row + (length - chunk.lengths));
    }
    first_row += chunk.physical_row_count;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckAlignedKeys(const RowMap& map, std::span<const std::vector<int32_t>> groups) {
  for (const std::vector<int32_t>& group : groups) {
    for (size_t i = 1; i < group.size(); ++i) {
      SP_RETURN_IF_ERROR(CheckAlignedPair(map, group.front(), group[i]));
    }
  }
  return absl::OkStatus();
}

absl::Status ResolveMixedSigns(RowMap& map, const std::vector<bool>& is_unsigned) {
  for (size_t key = 0; key < map.keys.size(); ++key) {
    const std::span<const RowChunk> chunks = map.rows[key].chunks;
    bool has_ids[2] = {};
    for (size_t batch = 0; batch < chunks.size(); ++batch) {
      has_ids[is_unsigned[key * chunks.size() + batch]] |= chunks[batch].physical_id_count > 0;
    }
    if (has_ids[0] && !has_ids[1]) map.rows[key].is_unsigned = false;
    if (!has_ids[0] || !has_ids[1]) continue;
    for (const RowChunk& chunk : chunks) {
      const int64_t batch = chunk.source->batch;
      for (int64_t row = 0, offset = chunk.first_id; row < chunk.physical_row_count; ++row) {
        for (const int64_t end = offset + chunk.lengths[row]; offset < end; ++offset) {
          const int64_t id = chunk.source->ids[offset];
          if (id >= 0) continue;
          return MakeMixedSignError({batch}, map.keys[key], row, id,
                                    is_unsigned[key * chunks.size() + batch]);
        }
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace sparseprep
