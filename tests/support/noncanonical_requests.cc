#include "tests/support/noncanonical_requests.h"

#include <vector>

#include "absl/strings/str_join.h"
#include "service/codec/wire/wire_format.h"
#include "sparseprep/table.h"
#include "tests/service/messages.h"

namespace sparseprep::test {
namespace {

class NoncanonicalRequestWriter {
 public:
  explicit NoncanonicalRequestWriter(RandomGenerator& rng) : rng_(rng) {}

  std::string WriteRequest() {
    Fields fields = {WritePaddedVarintField(4, rng_.UniformBelow(3))};
    AddRepeated(fields, 3, WireType::kVarint, [&] { return EncodeVarint(rng_.UniformBelow(7)); });
    const std::string table = EncodeDelimitedField(
        1, EncodeDelimitedField(1, "a") + WritePaddedVarintField(2, rng_.UniformBelow(1000)));
    AddSplitMessage(
        fields, 1,
        {table, EncodeDelimitedField(2, EncodeDelimitedField(1, "")),
         EncodeDelimitedField(2, WriteStage()), EncodeDelimitedField(3, WriteKeyList())});
    if (rng_.BernoulliOneIn(2)) fields.push_back(WritePaddedVarintField(9, rng_.UniformBelow(3)));
    const bool has_tables = rng_.BernoulliOneIn(2);
    for (int64_t i = rng_.UniformBetween(1, 4); i > 0; --i) {
      fields.push_back(has_tables ? EncodeDelimitedField(8, WriteTable())
                                  : EncodeDelimitedField(2, WriteBatch()));
    }
    return ShuffleAndJoin(fields);
  }

 private:
  using Fields = std::vector<std::string>;

  std::string WriteKeyList() { return rng_.BernoulliOneIn(3) ? "" : EncodeDelimitedField(1, "a"); }

  // Writes two random ops. The later one replaces the earlier, or is merged with it.
  std::string WriteStage() {
    Fields fields;
    for (int i = 0; i < 2; ++i) {
      const int op = rng_.Choose<int>({2, 4, 7, 8, 9, 9, 10, 11});
      fields.push_back(EncodeDelimitedField(op, ShuffleAndJoin(MakeOpFields(op))));
    }
    return ShuffleAndJoin(fields);
  }

  Fields MakeOpFields(int op) {
    const std::string map_key = EncodeDelimitedField(1, "a");
    Fields fields = {EncodeDelimitedField(2, WriteKeyList())};
    switch (op) {
      case v1::Stage::kDedup:
      case v1::Stage::kUnique:
        fields.push_back(EncodeDelimitedField(1, WriteKeyList()));
        return fields;
      case v1::Stage::kDrop:
        AddRepeated(fields, 1, WireType::kVarint, [&] { return EncodeVarint(rng_.NextBits()); });
        return fields;
      case v1::Stage::kHash:
        return {EncodeDelimitedField(4, map_key + WritePaddedVarintField(2, rng_.NextBits())),
                WritePaddedVarintField(5, rng_.UniformBelow(3))};
      case v1::Stage::kExtract:
        return {EncodeDelimitedField(1, WriteFeature()),
                EncodeDelimitedField(2, map_key + EncodeDelimitedField(2, "b"))};
      default:
        return fields;
    }
  }

  std::string WriteFeature() {
    Fields fields = {EncodeDelimitedField(1, "a")};
    if (rng_.BernoulliOneIn(2)) fields.push_back(EncodeDelimitedField(2, "b"));
    Fields kind_fields;
    const int kind = rng_.Choose<int>({0, 3, 4, 5, 6, 7, 8});
    if (kind == v1::Feature::kBuckets) {
      AddRepeated(kind_fields, 1, WireType::kFixed64, [&] { return GenerateRandomBytes(8); });
    } else if (kind == v1::Feature::kCross) {
      kind_fields = {EncodeDelimitedField(1, WriteFeature()),
                     WritePaddedVarintField(2, rng_.NextBits())};
    } else if (rng_.BernoulliOneIn(2)) {  // A separator or a string token.
      kind_fields = {EncodeDelimitedField(1, "é")};
    } else {  // Integer tokens.
      AddRepeated(kind_fields, 2, WireType::kVarint, [&] { return EncodeVarint(rng_.NextBits()); });
    }
    if (kind != 0) AddSplitMessage(fields, kind, kind_fields);
    return ShuffleAndJoin(fields);
  }

  std::string WriteTable() {
    Fields fields = {WritePaddedVarintField(4, rng_.UniformBelow(6))};
    if (rng_.BernoulliOneIn(2)) fields.push_back(WritePaddedVarintField(3, rng_.UniformBelow(9)));
    // Tables often have a common prefix of names, and differ after it.
    std::string leading_names;
    for (int64_t i = rng_.UniformBelow(3); i > 0; --i) {
      fields.push_back(EncodeDelimitedField(2, WriteColumn()));
      if (rng_.BernoulliOneIn(3)) {
        fields.push_back(EncodeDelimitedField(1, "é"));
      } else {
        leading_names += EncodeDelimitedField(1, "a");
      }
    }
    return leading_names + ShuffleAndJoin(fields);
  }

  std::string WriteColumn() {
    const int number = rng_.Choose<int>({1, 1, 2, 3, 4, 5});
    const int64_t element_count = rng_.UniformBelow(3);
    const WireType type = number <= 2   ? WireType::kDelimited
                          : number == 5 ? WireType::kFixed64
                                        : WireType::kVarint;
    Fields fields;
    for (int64_t i = 0; i < element_count; ++i) {
      const std::string element = number == 1   ? ShuffleAndJoin(MakeChunkFields(/*depth=*/1))
                                  : number == 2 ? rng_.Choose<std::string>({"", "x", "é€"})
                                  : number == 5 ? GenerateRandomBytes(8)
                                                : EncodeVarint(rng_.NextBits());
      fields.push_back(type == WireType::kDelimited || rng_.BernoulliOneIn(2)
                           ? EncodeDelimitedField(number, element)
                           : EncodeVarint(Tag(number, type)) + element);
    }
    if (number != 1 && rng_.BernoulliOneIn(2)) {
      fields.push_back(WritePaddedVarintField(6, element_count));
      AddRepeated(fields, 6, WireType::kVarint, [] { return EncodeVarint(0); });
    }
    // WriteUnknownField could return an element of `doubles`.
    fields.push_back(WritePaddedVarintField(99, 0));
    rng_.Shuffle(fields);
    return absl::StrJoin(fields, "");
  }

  Fields MakeChunkFields(int depth) {
    // The last occurrence of a string or a number wins.
    Fields fields = {EncodeDelimitedField(1, "l"), EncodeDelimitedField(1, "+l"),
                     WritePaddedVarintField(2, rng_.NextBits()), WritePaddedVarintField(2, 1),
                     WritePaddedVarintField(3, rng_.UniformBelow(3))};
    if (rng_.BernoulliOneIn(3)) fields.push_back(EncodeDelimitedField(7, "é"));
    for (int64_t i = rng_.UniformBelow(3); i > 0; --i) {
      const Fields buffer = rng_.BernoulliOneIn(3)
                                ? MakeRangeFields(2)
                                : Fields{EncodeDelimitedField(1, GenerateRandomBytes(9)),
                                         EncodeDelimitedField(1, "")};
      fields.push_back(EncodeDelimitedField(4, ShuffleAndJoin(buffer)));
    }
    if (depth == kMaxColumnDepth) return fields;
    if (rng_.BernoulliOneIn(4)) {
      fields.push_back(EncodeDelimitedField(5, ShuffleAndJoin(MakeChunkFields(depth + 1))));
    }
    if (rng_.BernoulliOneIn(4)) AddSplitMessage(fields, 6, MakeChunkFields(depth + 1));
    return fields;
  }

  std::string WriteBatch() {
    Fields fields;
    AddRepeated(fields, 9, WireType::kVarint, [&] { return EncodeVarint(rng_.UniformBelow(3)); });
    for (int64_t i = rng_.UniformBelow(3); i > 0; --i) {
      fields.push_back(WritePaddedVarintField(5, rng_.NextBits()));
    }
    if (rng_.BernoulliOneIn(2)) fields.push_back(WritePaddedVarintField(7, rng_.UniformBelow(3)));
    for (const int number : {2, 3, 4, 6, 8}) {
      if (!rng_.BernoulliOneIn(4)) {
        AddSplitMessage(fields, number, number == 4 ? MakeFloatFields() : MakeIntegerFields());
      }
    }
    // Batches often have a common prefix of keys, and differ after it.
    if (rng_.BernoulliOneIn(3)) fields.push_back(EncodeDelimitedField(1, "é"));
    const std::string leading_keys =
        EncodeDelimitedField(1, "a") + (rng_.BernoulliOneIn(2) ? EncodeDelimitedField(1, "b") : "");
    return (rng_.BernoulliOneIn(4) ? "" : leading_keys) + ShuffleAndJoin(fields);
  }

  // Returns two occurrences of field `number`, which merge into one SharedRange.
  Fields MakeRangeFields(int number) {
    const auto encode_fixed64 = [&](int range_field, uint64_t value) {
      return EncodeVarint(Tag(range_field, WireType::kFixed64)) + ToRawBytes(std::vector{value});
    };
    // No unknown fields are added to the ranges, because one could have a SharedRange field's tag.
    return {EncodeDelimitedField(number, encode_fixed64(1, rng_.UniformBelow(100))),
            EncodeDelimitedField(number, encode_fixed64(2, 4 * rng_.UniformBelow(9)))};
  }

  Fields MakeSharedFields(int dtype) {
    Fields fields = MakeRangeFields(8);
    fields.push_back(WritePaddedVarintField(1, dtype));
    return fields;
  }

  Fields MakeIntegerFields() {
    if (rng_.BernoulliOneIn(6)) return MakeSharedFields(v1::DTYPE_INT32);
    if (rng_.BernoulliOneIn(2)) {
      // The last `raw` wins.
      return {WritePaddedVarintField(1, rng_.UniformBetween(1, 2)),
              WritePaddedVarintField(2, rng_.UniformBetween(1, 5)),
              EncodeDelimitedField(3, GenerateRandomBytes(4 * rng_.UniformBelow(9))),
              EncodeDelimitedField(3, GenerateRandomBytes(4 * rng_.UniformBelow(9)))};
    }
    Fields fields;
    AddRepeated(fields, rng_.Choose<int>({4, 5}), WireType::kVarint, [&] {
      return EncodeVarint(static_cast<int32_t>(rng_.NextBits()) >> rng_.UniformBelow(32));
    });
    return fields;
  }

  Fields MakeFloatFields() {
    if (rng_.BernoulliOneIn(6)) return MakeSharedFields(v1::DTYPE_FLOAT32);
    if (rng_.BernoulliOneIn(2)) {
      return {WritePaddedVarintField(1, v1::DTYPE_FLOAT32),
              EncodeDelimitedField(3, GenerateRandomBytes(12))};
    }
    Fields fields;
    AddRepeated(fields, 6, WireType::kFixed32, [&] { return GenerateRandomBytes(4); });
    return fields;
  }

  template <class ElementGenerator>
  void AddRepeated(Fields& fields, int number, WireType type, ElementGenerator generate_element) {
    for (int64_t occurrence_count = rng_.UniformBelow(4); occurrence_count > 0;
         --occurrence_count) {
      std::string packed;
      for (int64_t i = rng_.UniformBelow(5); i > 0; --i) packed += generate_element();
      fields.push_back(rng_.BernoulliOneIn(2)
                           ? EncodeDelimitedField(number, packed)
                           : EncodeVarint(Tag(number, type)) + generate_element());
    }
  }

  // Splits the fields of `message` between two occurrences of field `number`.
  void AddSplitMessage(Fields& fields, int number, const Fields& message) {
    const auto middle = message.begin() + rng_.UniformBetween(0, std::ssize(message));
    fields.push_back(EncodeDelimitedField(number, ShuffleAndJoin({message.begin(), middle})));
    fields.push_back(EncodeDelimitedField(number, ShuffleAndJoin({middle, message.end()})));
  }

  std::string ShuffleAndJoin(Fields fields) {
    if (rng_.BernoulliOneIn(3)) fields.push_back(WriteUnknownField());
    std::string bytes;
    while (!fields.empty()) {
      const auto next = fields.begin() + rng_.UniformBelow(std::ssize(fields));
      bytes += *next;
      fields.erase(next);
    }
    return bytes;
  }

  std::string WriteUnknownField() {
    switch (rng_.UniformBelow(5)) {
      case 0:
        return WritePaddedVarintField(99, rng_.NextBits());
      case 1:
        return EncodeDelimitedField(1 << 28, GenerateRandomBytes(5));
      case 2:
        return EncodeVarint(Tag(15, WireType::kFixed32)) + GenerateRandomBytes(4);
      case 3:  // A known number with the wrong wire type.
        return EncodeVarint(Tag(rng_.UniformBetween(1, 8), WireType::kFixed64)) +
               GenerateRandomBytes(8);
      default:
        return EncodeGroup(rng_.UniformBetween(1, 9),
                           EncodeDelimitedField(1, "x") + WriteUnknownField());
    }
  }

  std::string WritePaddedVarintField(int number, uint64_t value) {
    return EncodeVarint(VarintTag(number), rng_.UniformBelow(3)) +
           EncodeVarint(value, value < 128 ? rng_.UniformBelow(9) : 0);
  }

  std::string GenerateRandomBytes(int64_t size) {
    std::string bytes;
    while (size-- > 0) bytes += static_cast<char>(rng_.NextBits());
    return bytes;
  }

  RandomGenerator& rng_;
};

}  // namespace

std::string EncodeVarint(uint64_t value, int padding) {
  std::string bytes;
  for (; value >= 0x80 || padding-- > 0; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string EncodeDelimitedField(int number, const std::string& payload) {
  return EncodeVarint(DelimitedTag(number)) + EncodeVarint(payload.size()) + payload;
}

std::string EncodeGroup(int number, const std::string& fields) {
  return EncodeVarint(Tag(number, WireType::kStartGroup)) + fields +
         EncodeVarint(Tag(number, WireType::kEndGroup));
}

std::string GenerateNoncanonicalRequest(RandomGenerator& rng) {
  return NoncanonicalRequestWriter(rng).WriteRequest();
}

}  // namespace sparseprep::test
