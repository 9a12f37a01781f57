// Chooses the Arrow types that represent a logical column.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/logical_table.h"
#include "tests/support/random_generator.h"

namespace sparseprep::test {

struct Schema {
  enum class Kind {
    kNull,
    kBoolean,
    kNumber,
    kFixedString,
    kString,
    kStringView,
    kFixedList,
    kList,
    kListView,
    kStruct,
    kDictionary,
    kRunEnd,
  };

  Kind kind = Kind::kNull;
  std::string format;
  // The size in bytes of a number, an index, an offset or a fixed string, or a fixed list's length.
  int64_t width = 0;
  // A dictionary's only child is the type of its entries.
  std::vector<Schema> children;
  std::string name;
};

// An element of an array: a scalar, a list or a struct.
struct Datum {
  bool is_null = false;
  Value value;
  std::vector<Datum> children;
};

Schema GenerateSchema(RandomGenerator& rng, const LogicalColumn& column);

// Returns one element of type `schema` for each cell of `column`.
std::vector<Datum> ConvertCells(RandomGenerator& rng, const LogicalColumn& column,
                                const Schema& schema);

// Returns an element of type `schema` that is not null. As an index it is out of range, and as a
// float, a decimal or a hexadecimal string it is not an id.
Datum MakeGarbage(RandomGenerator& rng, const Schema& schema);

}  // namespace sparseprep::test
