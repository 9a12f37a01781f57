#include "tests/support/random_schema.h"

#include <bit>
#include <set>
#include <utility>

namespace sparseprep::test {
namespace {

using Kind = Schema::Kind;
using Shape = LogicalColumn::Shape;

Schema MakeIntegerSchema(int64_t width, bool is_unsigned) {
  const char* formats = is_unsigned ? "CSIL" : "csil";
  return {Kind::kNumber, {formats[std::countr_zero<uint64_t>(width)]}, width};
}

Schema GenerateDecimalSchema(RandomGenerator& rng, ValueType type) {
  if (type.width == 16 && type.scale == 0 && rng.BernoulliOneIn(3)) {
    return {Kind::kNumber, "_pli128", 16};
  }
  const int precision = type.width == 4 ? 9 : (type.width == 8 ? 18 : 38);
  std::string format = "d:" + std::to_string(precision) + "," + std::to_string(type.scale);
  if (type.width != 16 || rng.BernoulliOneIn(2)) format += "," + std::to_string(8 * type.width);
  return {Kind::kNumber, format, type.width};
}

Schema GenerateStringSchema(RandomGenerator& rng, const LogicalColumn& column) {
  std::set<int64_t> sizes;
  for (const Cell& cell : column.cells) {
    for (const Value& value : cell.values) {
      if (const auto* text = std::get_if<std::string>(&value)) sizes.insert(text->size());
    }
  }
  if (sizes.size() == 1 && rng.BernoulliOneIn(2)) {
    return {Kind::kFixedString, "w:" + std::to_string(*sizes.begin()), *sizes.begin()};
  }
  const std::string format = rng.Choose<const char*>({"u", "u", "z", "U", "Z", "vu", "vu", "vz"});
  if (format.size() == 2) return {Kind::kStringView, format};
  return {Kind::kString, format, format == "u" || format == "z" ? 4 : 8};
}

Schema GenerateValueSchema(RandomGenerator& rng, const LogicalColumn& column, ValueType type) {
  switch (type.kind) {
    case ValueType::Kind::kNull:
      return {Kind::kNull, "n"};
    case ValueType::Kind::kBoolean:
      return {Kind::kBoolean, "b"};
    case ValueType::Kind::kFloat:
      return {Kind::kNumber, {"efg"[type.width / 4]}, type.width};
    case ValueType::Kind::kDecimal:
      return GenerateDecimalSchema(rng, type);
    case ValueType::Kind::kString:
      return GenerateStringSchema(rng, column);
    default:
      return MakeIntegerSchema(type.width, type.kind == ValueType::Kind::kUnsigned);
  }
}

// Wraps `schema` in up to two levels of dictionary or run-end encoding.
Schema AddEncodings(RandomGenerator& rng, Schema schema, const std::string& name) {
  for (int level = 0; level < 2 && rng.BernoulliOneIn(4); ++level) {
    if (rng.BernoulliOneIn(3)) {
      schema.name = "values";
      Schema run_ends = MakeIntegerSchema(rng.Choose({2, 4, 8}), false);
      run_ends.name = "run_ends";
      schema = {Kind::kRunEnd, "+r", 0, {run_ends, schema}};
    } else {
      const Schema indices = MakeIntegerSchema(rng.Choose({1, 2, 4, 4, 8}), rng.BernoulliOneIn(3));
      schema = {Kind::kDictionary, indices.format, indices.width, {schema}};
    }
  }
  schema.name = name;
  return schema;
}

Schema GenerateListSchema(RandomGenerator& rng, const LogicalColumn& column, Schema elements) {
  std::set<int64_t> lengths;
  for (const Cell& cell : column.cells) {
    if (!cell.is_null_list) lengths.insert(cell.values.size());
  }
  Schema list = rng.Choose<Schema>({{Kind::kList, "+l", 4},
                                    {Kind::kList, "+l", 4},
                                    {Kind::kList, "+L", 8},
                                    {Kind::kListView, "+vl", 4},
                                    {Kind::kListView, "+vL", 8}});
  if (column.shape == Shape::kMap && rng.BernoulliOneIn(2)) {
    list = {Kind::kList, "+m", 4};
  } else if (lengths.size() == 1 && *lengths.begin() < 100 && rng.BernoulliOneIn(2)) {
    list = {Kind::kFixedList, "+w:" + std::to_string(*lengths.begin()), *lengths.begin()};
  }
  list.children.push_back(std::move(elements));
  return list;
}

Datum ConvertValue(const Value& value) { return {.is_null = value == Value(), .value = value}; }

const Schema& SkipEncodings(const Schema& schema) {
  const Schema* plain = &schema;
  while (plain->kind == Kind::kDictionary || plain->kind == Kind::kRunEnd) {
    plain = &plain->children.back();
  }
  return *plain;
}

}  // namespace

Schema GenerateSchema(RandomGenerator& rng, const LogicalColumn& column) {
  Schema schema = GenerateValueSchema(rng, column, column.type);
  if (column.shape == Shape::kMap) {
    const Schema weights = GenerateValueSchema(rng, column, column.weight_type);
    schema = {Kind::kStruct,
              "+s",
              0,
              {AddEncodings(rng, schema, "key"), AddEncodings(rng, weights, "value")}};
  } else if (column.shape == Shape::kList) {
    schema = AddEncodings(rng, schema, "item");
  }
  if (column.shape != Shape::kScalar) schema = GenerateListSchema(rng, column, schema);
  return AddEncodings(rng, schema, "");
}

std::vector<Datum> ConvertCells(RandomGenerator& rng, const LogicalColumn& column,
                                const Schema& schema) {
  // A map's entries are never null, but the structs in a list may be.
  const bool has_null_structs = SkipEncodings(schema).format != "+m";
  std::vector<Datum> rows;
  for (const Cell& cell : column.cells) {
    if (column.shape == Shape::kScalar) {
      rows.push_back(ConvertValue(cell.values[0]));
      continue;
    }
    Datum& list = rows.emplace_back(Datum{.is_null = cell.is_null_list});
    for (size_t index = 0; index < cell.values.size(); ++index) {
      Datum element = ConvertValue(cell.values[index]);
      if (column.shape == Shape::kMap) {
        element = {.is_null = element.is_null && has_null_structs && rng.BernoulliOneIn(2),
                   .children = {element, ConvertValue(cell.weights[index])}};
      }
      list.children.push_back(std::move(element));
    }
  }
  return rows;
}

Datum MakeGarbage(RandomGenerator& rng, const Schema& schema) {
  Datum garbage;
  switch (schema.kind) {
    case Kind::kNull:
      return {.is_null = true};
    case Kind::kBoolean:
    case Kind::kNumber:
      if (schema.format == "e" || schema.format == "f" || schema.format == "g") {
        return {.value = 0.5};
      }
      return {.value = Int128{-1 - rng.UniformBelow(3)}};
    case Kind::kFixedString:
      return {.value = std::string(schema.width, '|')};
    case Kind::kString:
    case Kind::kStringView:
      return {.value = rng.Choose<const char*>({"", "|", "unused,|text||<>"})};
    case Kind::kStruct:
      for (const Schema& field : schema.children) {
        garbage.children.push_back(MakeGarbage(rng, field));
      }
      return garbage;
    case Kind::kDictionary:
    case Kind::kRunEnd:
      return MakeGarbage(rng, schema.children.back());
    default:
      garbage.children.resize(schema.kind == Kind::kFixedList ? schema.width : rng.UniformBelow(3));
      for (Datum& element : garbage.children) element = MakeGarbage(rng, schema.children[0]);
      return garbage;
  }
}

}  // namespace sparseprep::test
