// The features that read one column.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "core/columns/column_rows.h"
#include "core/extract/feature_column.h"

namespace sparseprep {

// The memory that the elements of a column of split strings refer to.
struct TokenMemory {
  Buffer<std::string_view> tokens;
  Buffer<uint32_t> indices;
};

class ValueColumn final : public FeatureColumn {
 public:
  ValueColumn(ColumnRows rows, const Converter& converter, std::string_view name,
              const TableContext& context, TokenMemory tokens = {})
      : rows_(std::move(rows)),
        converter_(converter),
        name_(name),
        context_(context),
        tokens_(std::move(tokens)),
        traits_(ComputeTraits()) {}

  std::span<const int32_t> lengths() const override { return rows_.lengths.span(); }
  int64_t position_count() const override { return rows_.position_count; }
  ConversionTraits traits() const override { return traits_; }
  int64_t null_row_count() const override { return rows_.null_row_count; }
  bool is_scalar() const override { return rows_.is_scalar; }
  bool is_map() const override { return rows_.is_map; }
  bool TryClearRow(int64_t row) override {
    return rows_.TryClearRow(row, context_.execution.allocator);
  }
  std::unique_ptr<FeatureCursor> OpenCursor(int64_t first_row) const override;

 private:
  class Cursor;

  ConversionTraits ComputeTraits() const;

  ColumnRows rows_;
  const Converter& converter_;
  std::string_view name_;
  const TableContext& context_;
  TokenMemory tokens_;
  ConversionTraits traits_;
};

// `column` is an index into `context.compiled_names`.
absl::StatusOr<FeatureColumnPointer> LoadValues(int32_t column, const Converter& converter,
                                                MapField field, const TableContext& context);

// Splits each string at `plan.separator`. The tokens are the positions of the result.
absl::StatusOr<FeatureColumnPointer> LoadTokens(const FeaturePlan& plan,
                                                const TableContext& context);

}  // namespace sparseprep
