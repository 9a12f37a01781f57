// A feature's view of one table. Loading it fixes the position count of every row in private
// memory; cursors then convert the values, a block of rows at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/execution_context.h"
#include "core/columns/byte_budget.h"
#include "core/columns/selection.h"
#include "core/extract/extract_plan.h"
#include "core/simd/rows.h"
#include "sparseprep/table.h"

namespace sparseprep {

// The budgets that all tables of a run share.
struct ExtractBudgets {
  explicit ExtractBudgets(int64_t max_output_bytes);

  ByteBudget positions;
  ByteBudget text;
  // The fixed cost of each chunk, for each feature that reads it.
  ByteBudget chunks;
};

struct TableContext {
  const Table& table;
  // The index of the table in the request.
  int64_t index;
  // For each column that the plan was compiled for, its index in `table`, or -1 if it has none.
  // Empty if the table has the same names.
  std::vector<int32_t> column_indices;
  const Keys& compiled_names;
  ExtractBudgets& budgets;
  const ExecutionContext& execution;
  // A 1 for each row: the lengths of every scalar column.
  Buffer<int32_t> ones;
};

class FeatureColumn;

// Reads consecutive blocks of rows. Positions count from the start of the current block.
class FeatureCursor {
 public:
  virtual ~FeatureCursor() = default;

  // Moves to the next `row_count` rows, and finds which of their positions are present.
  virtual absl::Status Advance(int64_t row_count) = 0;

  // Converts at most kTileSize present `positions`, which must be ascending.
  virtual absl::Status Convert(Selection positions, int64_t* words) = 0;

  // Returns "null", "NaN" or "an empty string" for an absent position.
  virtual const char* DescribeAbsent(int64_t /*position*/) const { return "null"; }

  std::span<const int32_t> lengths() const { return lengths_.subspan(first_row_, row_count_); }
  const LengthSummary& length_summary() const { return length_summary_; }
  int64_t position_count() const { return length_summary_.sum; }
  int64_t present_count() const { return present_count_; }
  // 1 for each present position and 0 for each absent one, or null if all are present.
  const uint8_t* present() const { return present_; }

  // Returns the index in the table of the row that has `position`.
  int64_t FindRow(int64_t position) const;

 protected:
  FeatureCursor(const FeatureColumn& column, int64_t first_row);

  int64_t first_row() const { return first_row_; }
  // Starts the next block, with every position present.
  void StartBlock(int64_t row_count);
  void SetPresent(const uint8_t* present);

 private:
  std::span<const int32_t> lengths_;
  // Whether every row of the column has one position.
  bool is_one_hot_;
  int64_t first_row_;
  int64_t row_count_ = 0;
  LengthSummary length_summary_;
  int64_t present_count_ = 0;
  const uint8_t* present_ = nullptr;
};

// Its const methods are thread-safe.
class FeatureColumn {
 public:
  virtual ~FeatureColumn() = default;

  // The position count of each row, and their sum.
  virtual std::span<const int32_t> lengths() const = 0;
  virtual int64_t position_count() const = 0;
  virtual ConversionTraits traits() const = 0;
  // The null lists, and other absent values that have no position.
  virtual int64_t null_row_count() const { return 0; }
  virtual bool is_scalar() const = 0;
  virtual bool is_map() const { return false; }

  // Removes the position of `row` and returns true, if the row is an absent scalar.
  virtual bool TryClearRow(int64_t /*row*/) { return false; }

  virtual std::unique_ptr<FeatureCursor> OpenCursor(int64_t first_row) const = 0;
};

using FeatureColumnPointer = std::unique_ptr<FeatureColumn>;

// `key` is the name for errors that concern no single column.
absl::StatusOr<FeatureColumnPointer> LoadFeature(const FeaturePlan& plan, std::string_view key,
                                                 const TableContext& context);

// Returns the number of rows in a block, so that its scratch arrays stay in the cache.
int64_t ChooseBlockRowCount(const FeatureColumn& column);

// Converts all present positions of the cursor's block to `words[position]`, and sets the other
// words to 0. `offsets` must have capacity for every position.
absl::Status ConvertBlock(FeatureCursor& cursor, int64_t* offsets, int64_t* words);

}  // namespace sparseprep
