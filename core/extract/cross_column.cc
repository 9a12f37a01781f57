// A row of a cross has a position for each combination of its inputs' positions. Checkpoints depend
// on the ids, which must never change.
#include "core/extract/cross_column.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/columns/column_rows.h"
#include "core/columns/scratch.h"
#include "core/simd/values.h"

namespace sparseprep {
namespace {

// One input's current block, with every present position converted.
struct InputBlock {
  InputBlock(std::unique_ptr<FeatureCursor> input_cursor, Allocator& allocator)
      : cursor(std::move(input_cursor)), scratch(allocator) {}

  std::unique_ptr<FeatureCursor> cursor;
  Scratch<int64_t> scratch;
  const int64_t* ids = nullptr;
};

// Enumerates a block's combinations as a mixed-radix counter, in which the last input varies
// fastest. A non-zero `kInputCount` lets the compiler unroll the loops over the inputs.
template <size_t kInputCount>
class CombinationCounter {
 public:
  CombinationCounter(const std::deque<InputBlock>& inputs, std::span<const int32_t> lengths)
      : input_count_(inputs.size()), lengths_(lengths.data()), row_end_(lengths.front()) {
    for (size_t i = 0; i < input_count(); ++i) {
      digits_[i] = {.lengths = inputs[i].cursor->lengths().data()};
    }
  }

  size_t input_count() const { return kInputCount != 0 ? kInputCount : input_count_; }

  // Moves to `position`, which must be above the previous one.
  void Seek(int64_t position) {
    const bool is_next = position == std::exchange(next_position_, position + 1);
    if (is_next && position < row_end_) {
      for (size_t i = input_count() - 1; ++digits_[i].value == digits_[i].lengths[row_]; --i) {
        digits_[i].value = 0;
      }
      return;
    }
    while (position >= row_end_) {
      for (size_t i = 0; i < input_count(); ++i) digits_[i].row_start += digits_[i].lengths[row_];
      row_end_ += lengths_[++row_];
    }
    auto remainder = static_cast<int32_t>(position - (row_end_ - lengths_[row_]));
    for (size_t i = input_count(); i-- > 0;) {
      digits_[i].value = 0;
      if (remainder == 0) continue;
      digits_[i].value = remainder % digits_[i].lengths[row_];
      remainder /= digits_[i].lengths[row_];
    }
  }

  int64_t GetInputPosition(size_t input) const {
    return digits_[input].row_start + digits_[input].value;
  }

 private:
  struct Digit {
    const int32_t* lengths = nullptr;
    int64_t row_start = 0;
    int32_t value = 0;
  };

  size_t input_count_;
  const int32_t* lengths_;
  int64_t row_ = 0;
  int64_t row_end_;
  int64_t next_position_ = -1;
  std::array<Digit, kInputCount != 0 ? kInputCount : kMaxCrossInputs> digits_;
};

class CrossCursor final : public FeatureCursor {
 public:
  CrossCursor(const FeatureColumn& cross, std::span<const FeatureColumnPointer> inputs,
              uint64_t salt, int64_t first_row, Allocator& allocator)
      : FeatureCursor(cross, first_row),
        salt_(salt),
        offsets_(allocator),
        present_mask_(allocator) {
    for (const FeatureColumnPointer& input : inputs) {
      inputs_.emplace_back(input->OpenCursor(first_row), allocator);
    }
  }

  absl::Status Advance(int64_t row_count) override {
    StartBlock(row_count);
    bool has_absent_input = false;
    for (InputBlock& input : inputs_) {
      SP_RETURN_IF_ERROR(input.cursor->Advance(row_count));
      const int64_t count = input.cursor->position_count();
      int64_t* ids = input.scratch.Reserve(count);
      SP_RETURN_IF_ERROR(ConvertBlock(*input.cursor, offsets_.Reserve(count), ids));
      input.ids = ids;
      has_absent_input |= input.cursor->present() != nullptr;
    }
    if (has_absent_input) MarkPresentCombinations();
    return absl::OkStatus();
  }

  absl::Status Convert(Selection positions, int64_t* words) override {
    if (inputs_.size() == 2) {
      HashCombinations<2>(positions, words);
    } else if (inputs_.size() == 3) {
      HashCombinations<3>(positions, words);
    } else {
      HashCombinations<0>(positions, words);
    }
    return absl::OkStatus();
  }

 private:
  // If every row has one combination, a position is the same in the cross and in each input.
  bool IsOneHot() const { return length_summary().GetUniformLength() == 1; }

  void MarkPresentCombinations() {
    uint8_t* mask = present_mask_.Reserve(position_count());
    std::array<const uint8_t*, kMaxCrossInputs> input_masks{};
    for (size_t i = 0; i < inputs_.size(); ++i) input_masks[i] = inputs_[i].cursor->present();
    if (IsOneHot()) {
      std::fill_n(mask, position_count(), 1);
      for (const uint8_t* input_mask : input_masks) {
        if (input_mask == nullptr) continue;
        std::transform(mask, mask + position_count(), input_mask, mask, std::bit_and<uint8_t>());
      }
      return SetPresent(mask);
    }
    CombinationCounter<0> counter(inputs_, lengths());
    for (int64_t position = 0; position < position_count(); ++position) {
      counter.Seek(position);
      uint8_t is_present = 1;
      for (size_t i = 0; i < counter.input_count(); ++i) {
        if (input_masks[i] != nullptr) is_present &= input_masks[i][counter.GetInputPosition(i)];
      }
      mask[position] = is_present;
    }
    SetPresent(mask);
  }

  template <size_t kInputCount>
  [[gnu::flatten]] void HashCombinations(Selection positions, int64_t* words) const {
    std::array<const int64_t*, kMaxCrossInputs> input_ids{};
    for (size_t i = 0; i < inputs_.size(); ++i) input_ids[i] = inputs_[i].ids;
    std::array<IdTile, kInputCount> columns;
    std::array<int64_t, kMaxCrossInputs> ids{};
    CombinationCounter<kInputCount> counter(inputs_, lengths());
    // A few inputs are collected for the vector kernel, and more are hashed one tuple at a time.
    const auto add_tuple = [&](int64_t index, auto get_input_position) {
      for (size_t i = 0; i < counter.input_count(); ++i) {
        (kInputCount != 0 ? columns[i][index] : ids[i]) = input_ids[i][get_input_position(i)];
      }
      if constexpr (kInputCount == 0) {
        words[index] =
            static_cast<int64_t>(XXH64(ids.data(), counter.input_count() * sizeof(int64_t), salt_));
      }
      return true;
    };
    if (IsOneHot()) {
      positions.ForEach([&](int64_t index, int64_t position) {
        return add_tuple(index, [&](size_t /*input*/) { return position; });
      });
    } else {
      positions.ForEach([&](int64_t index, int64_t position) {
        counter.Seek(position);
        return add_tuple(index, [&](size_t input) { return counter.GetInputPosition(input); });
      });
    }
    if constexpr (kInputCount != 0) HashIdTuples(columns, positions.count, salt_, words);
  }

  uint64_t salt_;
  std::deque<InputBlock> inputs_;
  Scratch<int64_t> offsets_;
  Scratch<uint8_t> present_mask_;
};

class CrossColumn final : public FeatureColumn {
 public:
  CrossColumn(std::vector<FeatureColumnPointer> inputs, uint64_t salt, const TableContext& context)
      : inputs_(std::move(inputs)),
        salt_(salt),
        allocator_(context.execution.allocator),
        is_scalar_(std::ranges::all_of(inputs_, &FeatureColumn::is_scalar)),
        lengths_(context.ones) {
    if (is_scalar_) {
      position_count_ = std::ssize(lengths_);
      return;
    }
    MakeLengthsPrivate();
    // A saturated length makes the sum exceed the limit, unless a later factor is 0.
    for (const FeatureColumnPointer& input : inputs_) {
      const std::span<const int32_t> factors = input->lengths();
      for (size_t row = 0; row < factors.size(); ++row) {
        lengths_[row] =
            static_cast<int32_t>(std::min(int64_t{lengths_[row]} * factors[row], kMaxElements));
      }
    }
    position_count_ = SummarizeLengths(lengths_.data(), std::ssize(lengths_)).sum;
  }

  std::span<const int32_t> lengths() const override { return lengths_.span(); }
  int64_t position_count() const override { return position_count_; }
  int64_t null_row_count() const override { return null_row_count_; }
  bool is_scalar() const override { return is_scalar_; }
  // Advance converts every input, so skipping a position hides no error.
  ConversionTraits traits() const override { return {.is_unsigned = true}; }

  bool TryClearRow(int64_t row) override {
    const auto try_clear = [row](const FeatureColumnPointer& input) {
      return input->TryClearRow(row);
    };
    if (!is_scalar_ || std::ranges::none_of(inputs_, try_clear)) return false;
    if (null_row_count_++ == 0) MakeLengthsPrivate();
    lengths_[row] = 0;
    --position_count_;
    return true;
  }

  std::unique_ptr<FeatureCursor> OpenCursor(int64_t first_row) const override {
    return std::make_unique<CrossCursor>(*this, inputs_, salt_, first_row, allocator_);
  }

 private:
  // Replaces the table's shared array of ones.
  void MakeLengthsPrivate() {
    lengths_ = Buffer<int32_t>(allocator_, lengths_.size());
    std::ranges::fill(lengths_.span(), 1);
  }

  std::vector<FeatureColumnPointer> inputs_;
  uint64_t salt_;
  Allocator& allocator_;
  bool is_scalar_;
  Buffer<int32_t> lengths_;
  int64_t position_count_ = 0;
  int64_t null_row_count_ = 0;
};

}  // namespace

absl::StatusOr<FeatureColumnPointer> LoadCross(const FeaturePlan& plan, std::string_view key,
                                               const TableContext& context) {
  std::vector<FeatureColumnPointer> inputs;
  for (const auto& input : plan.inputs) {
    SP_ASSIGN_OR_RETURN(inputs.emplace_back(), LoadFeature(*input, key, context));
  }
  auto cross = std::make_unique<CrossColumn>(std::move(inputs), plan.salt, context);
  const int64_t max_count =
      std::min(context.execution.max_output_bytes / kBytesPerPosition, kMaxElements - 1);
  absl::Status status;
  if (cross->position_count() > max_count) {
    status = absl::ResourceExhaustedError(
        absl::StrCat("the cross has at least ", cross->position_count(),
                     " combinations; the output limit allows ", max_count));
  } else if (!context.budgets.positions.Consume(cross->position_count() * kBytesPerPosition)) {
    status = context.budgets.positions.MakeError();
  }
  if (status.ok()) return cross;
  return PrependLocation(status, BatchLabel{context.index, "table"}, ", ", KeyLabel{key}, ": ");
}

}  // namespace sparseprep
