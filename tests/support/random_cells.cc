#include "tests/support/random_cells.h"

namespace sparseprep::test {
namespace {

using Shape = LogicalColumn::Shape;

class CellGenerator {
 public:
  CellGenerator(RandomGenerator& rng, const CellOptions& options, LogicalColumn& column)
      : rng_(rng),
        options_(options),
        column_(column),
        values_(rng, options.domain, column.type),
        weights_(rng, {ValueDomain::Kind::kWeights}, column.weight_type) {}

  void Generate(const std::vector<int64_t>& lengths) {
    const int64_t repeat_one_in = rng_.Choose({2, 20, 1000});
    std::vector<Cell>& cells = column_.cells;
    for (size_t row = 0; row < lengths.size(); ++row) {
      const bool repeats =
          row > 0 && lengths[row] == lengths[row - 1] && rng_.BernoulliOneIn(repeat_one_in);
      cells.push_back(repeats ? cells.back() : GenerateCell(lengths[row]));
    }
    if (options_.has_fault && !cells.empty()) AddFault(cells[rng_.UniformBelow(std::ssize(cells))]);
  }

 private:
  Value GenerateValue() {
    return options_.domain.kind == ValueDomain::Kind::kWeights ? values_.GeneratePresent()
                                                               : values_.GeneratePresentOrAbsent();
  }

  Value JoinTokens(int64_t token_count) {
    if (token_count == 0) return values_.GenerateAbsent();
    std::string text;
    for (int64_t token = 0; token < token_count; ++token) {
      if (token > 0) text += options_.separator;
      const Value value = token_count == 1 ? values_.GeneratePresent() : GenerateValue();
      if (const auto* string = std::get_if<std::string>(&value)) text += *string;
      if (!options_.has_exact_lengths && rng_.BernoulliOneIn(8)) text += options_.separator[0];
    }
    return text;
  }

  Cell GenerateCell(int64_t length) {
    const bool splits = !options_.separator.empty();
    if (column_.shape == Shape::kScalar) {
      if (splits) return {{JoinTokens(length)}};
      return {{length == 0 ? values_.GenerateAbsent() : GenerateValue()}};
    }
    Cell cell{.is_null_list = length == 0 && has_null_lists_ && rng_.BernoulliOneIn(2)};
    while (length > 0) {
      const int64_t position_count = splits ? rng_.UniformBetween(0, length) : 1;
      cell.values.push_back(splits ? JoinTokens(position_count) : GenerateValue());
      length -= position_count;
      if (column_.shape != Shape::kMap) continue;
      const bool needs_no_weight = cell.values.back() == Value() && rng_.BernoulliOneIn(2);
      cell.weights.push_back(needs_no_weight ? weights_.GenerateInvalid()
                                             : weights_.GeneratePresent());
    }
    return cell;
  }

  void AddFault(Cell& cell) {
    if (column_.shape == Shape::kList && !cell.is_null_list && rng_.BernoulliOneIn(4)) {
      cell.values.insert(cell.values.end(), 2, values_.GeneratePresent());
    } else if (!cell.weights.empty() && rng_.BernoulliOneIn(2)) {
      cell.weights[rng_.UniformBelow(std::ssize(cell.weights))] = weights_.GenerateInvalid();
    } else if (!cell.values.empty()) {
      cell.values[rng_.UniformBelow(std::ssize(cell.values))] = values_.GenerateInvalid();
    }
  }

  RandomGenerator& rng_;
  const CellOptions& options_;
  LogicalColumn& column_;
  ValueGenerator values_;
  ValueGenerator weights_;
  bool has_null_lists_ = rng_.BernoulliOneIn(2);
};

}  // namespace

void GenerateCells(RandomGenerator& rng, const CellOptions& options,
                   const std::vector<int64_t>& lengths, LogicalColumn& column) {
  CellGenerator(rng, options, column).Generate(lengths);
}

}  // namespace sparseprep::test
