// The ways in which `extract` turns a column into ids. docs/tables.md defines each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace sparseprep {

struct Feature;

namespace feature {

// Integers, booleans, and whole decimals and floats. The id is the value.
struct Ids {};

// Strings or bytes. The id is their XXH3-64.
struct Text {
  // If not empty, each string is a list of the tokens between these separators.
  std::string separator;
};

// Strings of up to 16 hexadecimal digits. The id is their value.
struct Hex {};

// Numbers. The id is the count of boundaries at or below the number.
struct Buckets {
  std::vector<double> boundaries;
};

// The id is the value's index among the tokens, or the token count if it is not one of them.
struct Vocabulary {
  std::variant<std::vector<std::string>, std::vector<int64_t>> tokens;
};

// The XXH64 of each combination of the inputs' ids.
struct Cross {
  std::vector<Feature> inputs;
  uint64_t salt = 0;
};

}  // namespace feature

struct Feature {
  using Kind = std::variant<std::monostate, feature::Ids, feature::Text, feature::Hex,
                            feature::Buckets, feature::Vocabulary, feature::Cross>;

  std::string key;
  // Default: feature::Ids. An input of a cross that has neither a kind nor a column refers to the
  // other feature that has its key, if there is one.
  Kind kind;
  // Default: `key`. A cross has no column.
  std::optional<std::string> column;
};

}  // namespace sparseprep
