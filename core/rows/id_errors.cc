#include "core/rows/id_errors.h"

#include <string>

#include "absl/strings/cord.h"
#include "sparseprep/engine.h"

namespace sparseprep {
namespace {

constexpr char kIdOutOfRangePayload[] = "sparseprep/id-outside-table";

std::string FormatId(int64_t id, bool is_unsigned) {
  return is_unsigned ? std::to_string(static_cast<uint64_t>(id)) : std::to_string(id);
}

absl::Status MakeErrorForRow(const RowMap& map, size_t key, int64_t row, int64_t id,
                             int64_t table_row_count) {
  absl::Status error = PrependRowLocation(
      MakeInvalidArgumentError("id ", FormatId(id, map.rows[key].is_unsigned),
                               " is outside the table's [0, ", table_row_count, ")"),
      map, key, row);
  error.SetPayload(kIdOutOfRangePayload, absl::Cord());
  return error;
}

}  // namespace

void RecordInputRowCounts(std::span<const int64_t> row_counts, RowMap& map, Allocator& allocator) {
  const std::span<Source> sources = map.AllocateOwned<Source>(allocator, row_counts.size());
  const std::span<RowChunk> chunks = map.AllocateOwned<RowChunk>(allocator, row_counts.size());
  for (size_t i = 0; i < row_counts.size(); ++i) {
    sources[i] = {.batch = static_cast<int64_t>(i)};
    chunks[i] = {.source = &sources[i], .physical_row_count = static_cast<int32_t>(row_counts[i])};
  }
  for (KeyRows& key : map.rows) key.input_chunks = chunks;
}

absl::Status PrependRowLocation(const absl::Status& failure, const RowMap& map, size_t key,
                                int64_t row) {
  const KeyRows& rows = map.rows[key];
  if (rows.input_row_indices != nullptr) row = rows.input_row_indices[row];
  const RowChunk* chunk = rows.input_chunks.data();
  for (; row >= chunk->physical_row_count; ++chunk) row -= chunk->physical_row_count;
  return PrependLocation(failure, BatchLabel{chunk->source->batch}, ", ",
                         KeyLabel{map.request_keys[key]}, ", ", RowLabel{row}, ": ");
}

absl::Status MakeMixedSignError(BatchLabel batch, std::string_view key, int64_t row, int64_t id,
                                bool is_unsigned) {
  return MakeLocatedError(batch, ", ", KeyLabel{key}, ", ", RowLabel{row}, ": id ",
                          FormatId(id, is_unsigned), " has its top bit set, and another ",
                          batch.unit, " has ", is_unsigned ? "signed" : "unsigned",
                          " ids for this key; give the key one type");
}

absl::Status MakeIdOutOfRangeError(const RowMap& map, const KeyOutput& key_output) {
  const size_t key = key_output.key;
  const std::optional<int64_t> limit = key_output.plan->GetRejectLimit();
  if (!limit) return MakeIdsChangedError(map, key);
  const BoundsRule bounds{.row_count = *limit};
  int64_t first_row = 0;
  for (const RowChunk& chunk : map.rows[key].chunks) {
    int64_t offset = chunk.first_id;
    for (int32_t logical_row = 0; logical_row < chunk.logical_row_count(); ++logical_row) {
      const int32_t row = chunk.GetPhysicalRow(logical_row);
      if (!chunk.is_contiguous()) offset = chunk.GetRowStart(row);
      for (const int64_t end = offset + chunk.lengths[row]; offset < end; ++offset) {
        const int64_t id = chunk.source->ids[offset];
        if (!bounds.Contains(id)) return MakeErrorForRow(map, key, first_row + row, id, *limit);
      }
    }
    first_row += chunk.physical_row_count;
  }
  return MakeIdsChangedError(map, key);
}

bool IsIdOutOfRangeError(const absl::Status& status) {
  return status.GetPayload(kIdOutOfRangePayload).has_value();
}

absl::Status MakeIdsChangedError(const RowMap& map, size_t key) {
  return MakeLocatedError(KeyLabel{map.request_keys[key]}, ": its ids changed while being read");
}

}  // namespace sparseprep
