#include "core/extract/feature_column.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/extract/cross_column.h"
#include "core/extract/value_column.h"
#include "core/rows/output_size.h"
#include "core/simd/mask.h"
#include "core/simd/rows.h"
#include "core/simd/tile.h"

namespace sparseprep {
namespace {

// A small output limit must still admit the bookkeeping of a wide table.
constexpr int64_t kMinChunkBudget = int64_t{64} << 20;

}  // namespace

ExtractBudgets::ExtractBudgets(int64_t max_output_bytes)
    : positions(GetMaxIntermediateBytes(max_output_bytes), "the values that extract reads"),
      text(GetMaxIntermediateBytes(max_output_bytes), "the text that extract reads"),
      chunks(std::max(GetMaxIntermediateBytes(max_output_bytes), kMinChunkBudget),
             "the descriptions of the chunks that extract reads") {}

FeatureCursor::FeatureCursor(const FeatureColumn& column, int64_t first_row)
    : lengths_(column.lengths()),
      is_one_hot_(column.is_scalar() && column.position_count() == std::ssize(lengths_)),
      first_row_(first_row) {}

int64_t FeatureCursor::FindRow(int64_t position) const {
  int64_t row = first_row_;
  for (; position >= lengths_[row]; ++row) position -= lengths_[row];
  return row;
}

void FeatureCursor::StartBlock(int64_t row_count) {
  first_row_ += row_count_;
  row_count_ = row_count;
  length_summary_ = is_one_hot_ ? LengthSummary{.sum = row_count, .min = 1, .max = 1}
                                : SummarizeLengths(lengths().data(), row_count);
  present_count_ = position_count();
  present_ = nullptr;
}

void FeatureCursor::SetPresent(const uint8_t* present) {
  present_count_ = CountMask(present, position_count());
  present_ = present_count_ < position_count() ? present : nullptr;
}

absl::StatusOr<FeatureColumnPointer> LoadFeature(const FeaturePlan& plan, std::string_view key,
                                                 const TableContext& context) {
  if (!plan.converter) return LoadCross(plan, key, context);
  if (!plan.separator.empty()) return LoadTokens(plan, context);
  return LoadValues(plan.column, *plan.converter, MapField::kKey, context);
}

int64_t ChooseBlockRowCount(const FeatureColumn& column) {
  constexpr int64_t kBlockPositionCount = 4096;
  const int64_t row_count = std::ssize(column.lengths());
  if (column.position_count() <= std::max(row_count, kBlockPositionCount))
    return kBlockPositionCount;
  return std::max<int64_t>(kBlockPositionCount * row_count / column.position_count(), 1);
}

absl::Status ConvertBlock(FeatureCursor& cursor, int64_t* offsets, int64_t* words) {
  const Selection present = SelectByMask(cursor.present(), cursor.position_count(), offsets);
  if (present.offsets != nullptr) std::fill_n(words, cursor.position_count(), 0);
  int64_t buffer[kTileSize];
  for (int64_t start = 0; start < present.count; start += kTileSize) {
    const Selection tile = present.Slice(start, std::min(kTileSize, present.count - start));
    SP_RETURN_IF_ERROR(cursor.Convert(tile, tile.offsets != nullptr ? buffer : words + start));
    if (tile.offsets == nullptr) continue;
    for (int64_t i = 0; i < tile.count; ++i) words[tile[i]] = buffer[i];
  }
  return absl::OkStatus();
}

}  // namespace sparseprep
