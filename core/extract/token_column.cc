// Text with a separator. The strings are split first, since that determines each row's length.
#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/columns/scratch.h"
#include "core/columns/strings.h"
#include "core/extract/value_column.h"

namespace sparseprep {
namespace {

// An array that charges the budget of positions as it grows. An element is stored until its id is,
// so it is charged for both.
template <class T>
class BudgetedList {
 public:
  explicit BudgetedList(const TableContext& context) : context_(context) {}

  // Returns false if the elements exceed the budget.
  bool Append(T element) {
    if (size_ == std::ssize(elements_) && !Grow()) return false;
    std::construct_at(&elements_[size_++], element);
    return true;
  }

  int64_t size() const { return size_; }
  const Buffer<T>& elements() const { return elements_; }

  // Returns false if the elements exceed the budget.
  bool ChargeNewElements() {
    return context_.budgets.positions.Consume((size_ - std::exchange(charged_count_, size_)) *
                                              kBytesPerElement);
  }

 private:
  static constexpr int64_t kBytesPerElement = sizeof(T) + kBytesPerPosition;

  [[gnu::noinline]] bool Grow() {
    constexpr int64_t kInitialElementsPerRow = 8;
    if (!ChargeNewElements()) return false;
    const int64_t max_size = size_ + context_.budgets.positions.remaining() / kBytesPerElement + 1;
    const int64_t size = std::max(2 * size_, kInitialElementsPerRow * context_.table.row_count);
    Buffer<T> larger(context_.execution.allocator, std::max(std::min(size, max_size), size_ + 1));
    std::uninitialized_copy_n(elements_.data(), size_, larger.data());
    elements_ = std::move(larger);
    return true;
  }

  const TableContext& context_;
  Buffer<T> elements_;
  int64_t size_ = 0;
  int64_t charged_count_ = 0;
};

using TokenList = BudgetedList<std::string_view>;

// One string's tokens in a TokenList. The fields wrap only in a column that has too many positions.
struct TokenRange {
  uint32_t first;
  uint32_t count;
};

// Appends each string's tokens to a list, and converts the string to their TokenRange.
class Splitter final : public Converter {
 public:
  Splitter(std::string_view separator, TokenList& tokens, const ExecutionContext& execution)
      : Converter("Text", Input::kStrings),
        separator_(separator),
        tokens_(tokens),
        execution_(execution) {}

  ConversionTraits GetTraits(ArrowType /*type*/) const override { return {}; }

  int64_t Convert(const ArrayView& values, Selection elements, ByteBudget& text_budget,
                  int64_t* words) const override {
    return ForEachString(values, elements, text_budget, [&](int64_t i, std::string_view text) {
      // A block has thousands of strings, and a dictionary can make them all long.
      if (text.size() > kMaxUncheckedBytes) execution_.ThrowIfCancelled();
      const int64_t first_token = tokens_.size();
      for (;;) {
        const size_t end =
            separator_.size() == 1 ? text.find(separator_[0]) : text.find(separator_);
        if (!tokens_.Append(text.substr(0, end))) return false;
        if (end == std::string_view::npos) break;
        text.remove_prefix(end + separator_.size());
      }
      words[i] = std::bit_cast<int64_t>(TokenRange{
          static_cast<uint32_t>(first_token), static_cast<uint32_t>(tokens_.size() - first_token)});
      return true;
    });
  }

 private:
  static constexpr size_t kMaxUncheckedBytes = 1024;

  std::string_view separator_;
  TokenList& tokens_;
  const ExecutionContext& execution_;
};

// The index in a TokenList of each position's token. It stays empty while every position has the
// next token, which holds until a dictionary's entry or a run's value is used twice.
class PositionList {
 public:
  explicit PositionList(const TableContext& context) : token_indices_(context) {}

  // Returns false if the positions exceed the budget.
  bool Append(TokenRange range) {
    if (token_indices_.size() > 0 || (range.count > 0 && range.first != size_)) {
      for (int64_t position = token_indices_.size(); position < size_; ++position) {
        if (!token_indices_.Append(static_cast<uint32_t>(position))) return false;
      }
      for (uint32_t i = 0; i < range.count; ++i) {
        if (!token_indices_.Append(range.first + i)) return false;
      }
    }
    size_ += range.count;
    return true;
  }

  int64_t size() const { return size_; }
  BudgetedList<uint32_t>& token_indices() { return token_indices_; }

 private:
  BudgetedList<uint32_t> token_indices_;
  int64_t size_ = 0;
};

// Sets the lengths and null count of `rows`. `strings` must have a Splitter as its converter. It
// stops early, without an error, once `positions` exceed their budget.
absl::Status SplitRows(const FeatureColumn& strings, const ExecutionContext& execution,
                       PositionList& positions, ColumnRows& rows) {
  constexpr uint32_t kMaxUncheckedTokens = 1024;
  Scratch<int64_t> offsets(execution.allocator);
  Scratch<int64_t> token_ranges(execution.allocator);
  const std::unique_ptr<FeatureCursor> cursor = strings.OpenCursor(0);
  const int64_t block_row_count = ChooseBlockRowCount(strings);
  rows.null_row_count = strings.null_row_count();
  for (int64_t row = 0; row < std::ssize(rows.lengths);) {
    execution.ThrowIfCancelled();
    SP_RETURN_IF_ERROR(cursor->Advance(std::min(block_row_count, std::ssize(rows.lengths) - row)));
    int64_t* words = token_ranges.Reserve(cursor->position_count());
    SP_RETURN_IF_ERROR(ConvertBlock(*cursor, offsets.Reserve(cursor->position_count()), words));
    rows.null_row_count += cursor->position_count() - cursor->present_count();
    for (const int32_t length : cursor->lengths()) {
      const int64_t row_start = positions.size();
      for (int32_t i = 0; i < length; ++i) {
        const auto range = std::bit_cast<TokenRange>(*words++);
        if (range.count > kMaxUncheckedTokens) execution.ThrowIfCancelled();
        if (!positions.Append(range)) return absl::OkStatus();
      }
      // If this cast truncates, the caller's check of the position count fails.
      rows.lengths[row++] = static_cast<int32_t>(positions.size() - row_start);
    }
  }
  return absl::OkStatus();
}

// Views `tokens`, as the dictionary of `indices` if there are any.
ArrayView ViewTokens(const TokenList& tokens, const BudgetedList<uint32_t>& indices) {
  ArrayView view{.type = {.kind = ArrowType::Kind::kBinary},
                 .length = tokens.size(),
                 .tokens = tokens.elements().data()};
  if (indices.size() == 0) return view;
  return {.encoding = ArrayView::Encoding::kDictionary,
          .type = {.kind = ArrowType::Kind::kUnsigned, .width = sizeof(uint32_t)},
          .length = indices.size(),
          .data = reinterpret_cast<const char*>(indices.elements().data()),
          .inner = std::make_unique<ArrayView>(std::move(view))};
}

}  // namespace

absl::StatusOr<FeatureColumnPointer> LoadTokens(const FeaturePlan& plan,
                                                const TableContext& context) {
  const BatchLabel table{context.index, "table"};
  const KeyLabel name{context.compiled_names[plan.column], "column"};
  TokenList tokens(context);
  const Splitter splitter(plan.separator, tokens, context.execution);
  SP_ASSIGN_OR_RETURN(const FeatureColumnPointer strings,
                      LoadValues(plan.column, splitter, MapField::kKey, context));
  if (strings->is_map()) {
    return MakeLocatedError(table, ", ", name, ": is a map, whose keys a separator cannot split");
  }
  const int64_t row_count = context.table.row_count;
  ColumnRows rows{.lengths = Buffer<int32_t>(context.execution.allocator, row_count),
                  .is_scalar = false};
  PositionList positions(context);
  SP_RETURN_IF_ERROR(SplitRows(*strings, context.execution, positions, rows));
  BudgetedList<uint32_t>& indices = positions.token_indices();
  if (!tokens.ChargeNewElements() || !indices.ChargeNewElements()) {
    return PrependLocation(context.budgets.positions.MakeError(), table, ", ", name, ": ");
  }
  rows.position_count = positions.size();
  if (absl::Status status = CheckPositionCount(std::max(tokens.size(), positions.size()));
      !status.ok()) {
    return PrependLocation(status, table, ", ", name);
  }
  rows.segments.push_back({.elements = ViewTokens(tokens, indices), .row_count = row_count});
  return std::make_unique<ValueColumn>(std::move(rows), *plan.converter, name.name, context,
                                       TokenMemory{tokens.elements(), indices.elements()});
}

}  // namespace sparseprep
