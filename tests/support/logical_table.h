// The values of a table, independent of any Arrow layout. The reference's `extract` reads these.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace sparseprep::test {

// 128 bits are enough that no stage's arithmetic can overflow.
using Int128 = __int128;

struct ValueType {
  enum class Kind { kNull, kBoolean, kSigned, kUnsigned, kFloat, kDecimal, kString };

  Kind kind = Kind::kNull;
  // The size of a number in bytes.
  int width = 0;
  // A decimal is its integer times 10^-scale.
  int scale = 0;
};

// A null; a boolean, an integer or a decimal's integer; a float; or a string.
using Value = std::variant<std::monostate, Int128, double, std::string>;

struct Cell {
  // One value for a scalar, null or not.
  std::vector<Value> values;
  // A map has one weight for each of `values`.
  std::vector<Value> weights;
  bool is_null_list = false;
};

struct LogicalColumn {
  enum class Shape { kScalar, kList, kMap };

  std::string name;
  Shape shape = Shape::kScalar;
  ValueType type;
  ValueType weight_type;
  // One cell for each row.
  std::vector<Cell> cells;
};

struct LogicalTable {
  std::vector<LogicalColumn> columns;
  int64_t row_count = 0;
};

}  // namespace sparseprep::test
