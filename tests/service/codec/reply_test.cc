#include "service/codec/reply.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "service/codec/plan_encoder.h"
#include "service/codec/reply_decoder.h"
#include "service/codec/wire/wire_writer.h"
#include "service/shared_memory/request_memory.h"
#include "tests/service/messages.h"
#include "tests/support/arrays.h"
#include "tests/support/segments.h"

namespace sparseprep::test {
namespace {

TensorFormat MakeFormat(std::initializer_list<v1::Encoding> encodings) {
  TensorFormat format;
  for (const v1::Encoding encoding : encodings) format.Accept(encoding);
  return format;
}

TensorFormat MakeFormatWithAllWidths() {
  return MakeFormat({v1::ENCODING_INT8, v1::ENCODING_UINT8, v1::ENCODING_INT16, v1::ENCODING_UINT16,
                     v1::ENCODING_INT32, v1::ENCODING_UINT32});
}

// Encodes `result` and parses it with protobuf's generated code.
v1::ProcessResponse EncodeAndParse(const Result& result, TensorFormat format = {},
                                   std::span<const StageTime> timings = {}) {
  BufferPool pool;
  v1::ProcessResponse reply;
  EXPECT_TRUE(reply.ParseFromString(Flatten(EncodeReply(result, timings, format, pool).value())));
  return reply;
}

Result MakeFullResult() {
  return {.batch = {.keys = {"a", "b"},
                    .lengths = {2, 1},
                    .values = Array<int32_t>{-1, 300, 7},
                    .id_type = IdType::kInt64,
                    .weights = Array<float>{0.5, 1, 2},
                    .batch_size = 1,
                    .strides = Array<int32_t>{1, 0, 0, 1},
                    .ranks = 2,
                    .inverse_indices = Array<int32_t>{0, 0}},
          .shards = {{.rows = 2, .ids = 3}},
          .positions = Array<int32_t>{0, 1, 0},
          .permutation = Array<int32_t>{2, 1, 0}};
}

TEST(Reply, IsPlainAndFullWidthByDefault) {
  const StageTime decode{.stage = "decode", .seconds = 0.25};
  const v1::ProcessResponse reply = EncodeAndParse(MakeFullResult(), {}, {&decode, 1});
  const v1::Batch& batch = reply.batch();
  EXPECT_EQ(ToVector(batch.keys()), std::vector<std::string>({"a", "b"}));
  EXPECT_EQ(batch.lengths().dtype(), v1::DTYPE_INT32);
  EXPECT_EQ(batch.lengths().raw(), ToRawBytes<int32_t>({2, 1}));
  EXPECT_EQ(batch.values().dtype(), v1::DTYPE_INT64);
  EXPECT_EQ(batch.values().encoding(), v1::ENCODING_PLAIN);
  EXPECT_EQ(batch.values().raw(), ToRawBytes<int64_t>({-1, 300, 7}));
  EXPECT_EQ(batch.weights().dtype(), v1::DTYPE_FLOAT32);
  EXPECT_EQ(batch.weights().raw(), ToRawBytes<float>({0.5, 1, 2}));
  EXPECT_EQ(batch.batch_size(), 1);
  EXPECT_EQ(batch.strides().raw(), ToRawBytes<int32_t>({1, 0, 0, 1}));
  EXPECT_EQ(batch.ranks(), 2);
  EXPECT_EQ(batch.inverse_indices().raw(), ToRawBytes<int64_t>({0, 0}));
  EXPECT_EQ(reply.shards(0).rows(), 2);
  EXPECT_EQ(reply.shards(0).ids(), 3);
  EXPECT_EQ(reply.positions().raw(), ToRawBytes<int64_t>({0, 1, 0}));
  EXPECT_EQ(reply.permutation().raw(), ToRawBytes<int64_t>({2, 1, 0}));
  EXPECT_EQ(reply.timings(0).stage(), "decode");
  EXPECT_EQ(reply.timings(0).seconds(), 0.25);
  EXPECT_EQ(reply.plan_revision(), kPlanRevision);
}

TEST(Reply, TypedFormatOverridesAcceptedEncodings) {
  TensorFormat format = MakeFormatWithAllWidths();
  format.set_typed(true);
  const v1::ProcessResponse reply = EncodeAndParse(MakeFullResult(), format);
  EXPECT_EQ(ToVector(reply.batch().lengths().int32s()), std::vector({2, 1}));
  EXPECT_EQ(ToVector(reply.batch().values().int64s()), std::vector<int64_t>({-1, 300, 7}));
  EXPECT_EQ(ToVector(reply.batch().weights().floats()), std::vector({0.5F, 1.0F, 2.0F}));
  EXPECT_EQ(ToVector(reply.permutation().int64s()), std::vector<int64_t>({2, 1, 0}));
  EXPECT_EQ(reply.batch().values().raw(), "");
}

TEST(Reply, EncodesOffsetsShardKeysAndHealth) {
  Result result = MakeFullResult();
  result.shards = {{.rows = 2, .ids = 3, .keys = Array<int32_t>{0, 1}}, {.keys = Array<int32_t>()}};
  result.offsets = Array<int32_t>{0, 2, 3, 0};
  result.ids_per_key = Array<int32_t>{2, 1};
  result.health = {.ids_dropped = 1,
                   .ids_zeroed = 2,
                   .ids_truncated = int64_t{1} << 40,
                   .dedup_ratio = 1.5,
                   .shard_imbalance = 2};
  const v1::ProcessResponse reply = EncodeAndParse(result);
  EXPECT_EQ(reply.offsets().dtype(), v1::DTYPE_INT32);
  EXPECT_EQ(reply.offsets().raw(), ToRawBytes<int32_t>({0, 2, 3, 0}));
  EXPECT_EQ(reply.ids_per_key().raw(), ToRawBytes<int32_t>({2, 1}));
  EXPECT_EQ(reply.shards(0).keys().raw(), ToRawBytes<int32_t>({0, 1}));
  EXPECT_TRUE(reply.shards(1).has_keys()) << "an absent keys field means all keys, not none";
  EXPECT_EQ(reply.health().ids_dropped(), 1);
  EXPECT_EQ(reply.health().ids_zeroed(), 2);
  EXPECT_EQ(reply.health().ids_truncated(), int64_t{1} << 40);
  EXPECT_EQ(reply.health().dedup_ratio(), 1.5);
  EXPECT_EQ(reply.health().shard_imbalance(), 2);
}

TEST(Reply, RoundTripsEveryPerIdOutput) {
  BufferPool pool;
  for (const PerIdOutput& output : kPerIdOutputs) {
    SCOPED_TRACE(output.name);
    Result result = MakeFullResult();
    result.*output.tensor = Array<int32_t>{5, 6, 7};
    const Reply reply = DecodeReply(EncodeReply(result, {}, {}, pool).value(), pool).value();
    EXPECT_EQ(Widen((reply.result.*output.tensor).value()), std::vector<int64_t>({5, 6, 7}));

    result.*output.tensor = Array<int32_t>{5, 6};
    EXPECT_EQ(DecodeReply(EncodeReply(result, {}, {}, pool).value(), pool).status(),
              absl::InvalidArgumentError(std::string(output.name) + " has 2 elements; expected 3"));
  }
}

// The outputs of `unique` are large enough for shared memory.
Result MakeUniqueResult() {
  Result result = MakeFullResult();
  result.batch.unsigned_keys = {1};
  result.health = {.unique_ratio = 2.5, .keys = {{1, 2, 3, 4, int64_t{1} << 40}, {}}};
  result.reverse_indices = Array<int32_t>(std::vector(600, 2));
  result.original_lengths = Array<int32_t>(std::vector(300, 2));
  return result;
}

TEST(Reply, EncodesUniqueOutputsUnsignedKeysAndKeyHealth) {
  const Result result = MakeUniqueResult();
  const v1::ProcessResponse reply = EncodeAndParse(result);
  EXPECT_EQ(reply.reverse_indices().raw(), ToRawBytes(std::vector<int64_t>(600, 2)));
  EXPECT_EQ(reply.original_lengths().raw(), ToRawBytes(std::vector<int32_t>(300, 2)));
  EXPECT_EQ(ToVector(reply.batch().unsigned_keys()), std::vector({1}));
  EXPECT_EQ(reply.health().unique_ratio(), 2.5);
  const v1::KeyHealth& key = reply.health().keys(0);
  EXPECT_EQ(std::vector({key.ids(), key.nulls(), key.unknown_tokens(), key.ids_dropped(),
                         key.ids_truncated()}),
            std::vector<int64_t>({1, 2, 3, 4, int64_t{1} << 40}));

  v1::ProcessResponse stats;
  ASSERT_TRUE(stats.ParseFromString(EncodeReplyStats({}, result.health)));
  EXPECT_EQ(stats.health().SerializeAsString(), reply.health().SerializeAsString());
}

TEST(Reply, RoundTripsUniqueOutputsAndKeyHealthInEveryForm) {
  const Result expected = MakeUniqueResult();
  BufferPool pool;
  const auto segment = MakeSegment(std::string(8192, '\0'));
  TensorFormat typed;
  typed.set_typed(true);
  for (const auto& [format, is_shared] : {std::pair{TensorFormat(), false},
                                          {TensorFormat(), true},
                                          {typed, false},
                                          {MakeFormatWithAllWidths(), false}}) {
    for (const bool narrow_ids : {false, true}) {
      SharedOutput output(segment, pool);
      SharedInput input = SharedInput::ForReply(segment);
      const Rope rope =
          EncodeReply(expected, {}, format, pool, is_shared ? &output : nullptr).value();
      const Result result =
          DecodeReply(rope, pool, {.narrow_ids = narrow_ids, .shared = &input}).value().result;
      EXPECT_EQ(input.bytes_viewed(), is_shared ? 600 * 8 + 300 * 4 : 0);
      EXPECT_EQ(Widen(result.reverse_indices.value()), Widen(*expected.reverse_indices));
      EXPECT_EQ(result.reverse_indices->index(), result.batch.values.index());
      EXPECT_EQ(ToVector(result.original_lengths.value()), ToVector(*expected.original_lengths));
      EXPECT_EQ(result.batch.unsigned_keys, expected.batch.unsigned_keys);
      EXPECT_EQ(result.health.unique_ratio, 2.5);
      EXPECT_EQ(result.health.keys, expected.health.keys);
    }
  }
}

TEST(Reply, NarrowLengthsAreEncodedLikeWideOnes) {
  TensorFormat typed;
  typed.set_typed(true);
  const TensorFormat sparse = MakeFormat({v1::ENCODING_UINT8, v1::ENCODING_SPARSE});
  for (const size_t gap : {1, 20, 700}) {
    std::vector<uint8_t> lengths(20'000);
    for (size_t i = 0; i < lengths.size(); i += gap) lengths[i] = 1 + i % 255;
    const Result wide{
        .batch = {.lengths = Array(std::vector<int32_t>(lengths.begin(), lengths.end()))}};
    const Result narrow{.narrow_lengths = Array(std::move(lengths))};
    for (const TensorFormat format :
         {TensorFormat(), typed, sparse, MakeFormatWithAllWidths(),
          MakeFormat({v1::ENCODING_SPARSE}), MakeFormat({v1::ENCODING_INT8, v1::ENCODING_INT16})}) {
      EXPECT_EQ(EncodeAndParse(narrow, format).SerializeAsString(),
                EncodeAndParse(wide, format).SerializeAsString());
    }
    EXPECT_EQ(EncodeAndParse(narrow, sparse).batch().lengths().gaps().empty(), gap == 1);
  }
}

TEST(Reply, NarrowTensorsInTheSegmentAreReferencedOnlyIfAccepted) {
  constexpr size_t kCount = 1024;
  BufferPool pool;
  for (const bool is_accepted : {false, true}) {
    SharedOutput output(MakeSegment(std::string(32 * kCount, '\0')), pool);
    const Result result{.batch = {.values = Buffer<int32_t>(output, kCount).Finish()},
                        .narrow_lengths = Buffer<uint8_t>(output, kCount).Finish()};
    TensorFormat format = MakeFormatWithAllWidths();
    format.set_narrow_when_shared(is_accepted);
    v1::ProcessResponse reply;
    ASSERT_TRUE(
        reply.ParseFromString(Flatten(EncodeReply(result, {}, format, pool, &output).value())));
    const v1::Batch& batch = reply.batch();
    EXPECT_EQ(batch.lengths().encoding(), is_accepted ? v1::ENCODING_UINT8 : v1::ENCODING_PLAIN);
    EXPECT_EQ(batch.values().encoding(), is_accepted ? v1::ENCODING_INT32 : v1::ENCODING_PLAIN);
    EXPECT_EQ(batch.lengths().shared().size(), kCount * (is_accepted ? 1 : 4));
    EXPECT_EQ(batch.values().shared().size(), kCount * (is_accepted ? 4 : 8));
    EXPECT_EQ(output.bytes_used(), kCount * (is_accepted ? 5 : 5 + 12));
  }
}

TEST(Reply, DecoderRejectsPerKeyFieldsThatDoNotMatchTheKeys) {
  BufferPool pool;
  std::vector<Result> results(3, MakeUniqueResult());
  results[0].batch.unsigned_keys = {2};
  results[1].health.keys.pop_back();
  results[2].original_lengths.reset();
  for (const Result& result : results) {
    const Rope rope = EncodeReply(result, {}, {}, pool).value();
    EXPECT_TRUE(absl::IsInvalidArgument(DecodeReply(rope, pool).status()));
  }
}

TEST(PlanRevision, IsNonzeroOnlyForPlansWithNewerOptions) {
  const Select select{.keys = {"a"}};
  const Select renaming_select{.keys = {"b"}, .sources = {"a"}};
  EXPECT_EQ(ComputePlanRevision({}), 0);
  EXPECT_EQ(ComputePlanRevision({.stages = {select, Partition{.keep_ids = true}}}), 0);
  EXPECT_EQ(ComputePlanRevision({.stages = {Partition{.data_parallel = {"a"}}}}), 0);
  EXPECT_EQ(ComputePlanRevision({.stages = {renaming_select, Partition{}}}), 1);
  EXPECT_EQ(ComputePlanRevision({.stages = {select, Partition{.keep_ids_keys = {"a"}}}}), 1);
  EXPECT_EQ(ComputePlanRevision({.stages = {Hash{.salt = 1}, Bounds{}, Dedup{}}}), 0);
  EXPECT_EQ(ComputePlanRevision({.aligned = {{"a"}}}), 2);
  const std::vector<std::string> no_keys;
  for (const Stage& stage :
       std::vector<Stage>{Extract{}, Drop{}, Unique{}, Hash{.salts = {{"a", 0}}},
                          Hash{.reserve = 1}, Bounds{.keys = no_keys}, Dedup{.keys = no_keys}}) {
    EXPECT_EQ(ComputePlanRevision({.stages = {stage, renaming_select}}), 2);
  }
}

TEST(PlanRevision, DecodeReplyRejectsRevisionBelowMinimum) {
  BufferPool pool;
  v1::ProcessResponse reply = EncodeAndParse(MakeFullResult());
  const auto decode = [&](int min_plan_revision) {
    return DecodeReply(ToRope(reply.SerializeAsString()), pool,
                       {.min_plan_revision = min_plan_revision})
        .status();
  };
  EXPECT_EQ(decode(kPlanRevision), absl::OkStatus());
  EXPECT_EQ(decode(kPlanRevision + 1).code(), absl::StatusCode::kUnimplemented);

  reply.clear_plan_revision();  // Servers that predate the field do not send it.
  EXPECT_EQ(decode(0), absl::OkStatus());
  EXPECT_EQ(
      decode(1),
      absl::UnimplementedError(
          "ignores an option of this plan, because it is an older release; upgrade the server"));
}

TEST(Reply, OmitsAbsentFields) {
  const v1::ProcessResponse reply = EncodeAndParse(MakeFullResult());
  EXPECT_FALSE(reply.has_offsets() || reply.has_ids_per_key() || reply.shards(0).has_keys());
  EXPECT_FALSE(reply.health().has_dedup_ratio() || reply.health().has_shard_imbalance());
}

TEST(Reply, KeepsTheDTypeAndPresenceOfEmptyTensors) {
  const Result empty = {
      .batch = {.id_type = IdType::kInt32, .weights = Array<float>(), .batch_size = 0}};
  for (const bool typed : {false, true}) {
    TensorFormat format;
    format.set_typed(typed);
    const v1::Batch batch = EncodeAndParse(empty, format).batch();
    EXPECT_EQ(batch.values().dtype(), v1::DTYPE_INT32);
    EXPECT_TRUE(batch.has_weights() && batch.has_batch_size() && !batch.has_strides());
  }
}

// Puts `extreme` last, after several blocks of ids that fit in any encoding.
template <class Wire>
void ExpectEncoding(int64_t extreme, TensorFormat format, v1::Encoding encoding) {
  SCOPED_TRACE(extreme);
  std::vector<int64_t> ids(10'000, 1);
  ids.back() = extreme;
  for (const bool narrow : {false, true}) {
    const v1::Tensor tensor =
        EncodeAndParse({.batch = {.values = StoreIds(ids, narrow)}}, format).batch().values();
    EXPECT_EQ(tensor.dtype(), v1::DTYPE_INT64);
    EXPECT_EQ(tensor.encoding(), encoding);
    EXPECT_TRUE(tensor.raw() == ToRawBytes(std::vector<Wire>(ids.begin(), ids.end())));
  }
}

TEST(Reply, UsesNarrowestLosslessEncoding) {
  const TensorFormat all = MakeFormatWithAllWidths();
  ExpectEncoding<uint8_t>(255, all, v1::ENCODING_UINT8);
  ExpectEncoding<int8_t>(-128, all, v1::ENCODING_INT8);
  ExpectEncoding<uint16_t>(256, all, v1::ENCODING_UINT16);
  ExpectEncoding<uint16_t>(65535, all, v1::ENCODING_UINT16);
  ExpectEncoding<int16_t>(-129, all, v1::ENCODING_INT16);
  ExpectEncoding<int16_t>(-32768, all, v1::ENCODING_INT16);
  ExpectEncoding<int32_t>(65536, all, v1::ENCODING_INT32);
  ExpectEncoding<int32_t>(-32769, all, v1::ENCODING_INT32);
  ExpectEncoding<int32_t>(INT32_MIN, all, v1::ENCODING_INT32);
  ExpectEncoding<uint32_t>(int64_t{INT32_MAX} + 1, all, v1::ENCODING_UINT32);
  ExpectEncoding<int64_t>(int64_t{UINT32_MAX} + 1, all, v1::ENCODING_PLAIN);
  ExpectEncoding<int64_t>(int64_t{INT32_MIN} - 1, all, v1::ENCODING_PLAIN);
  ExpectEncoding<int64_t>(INT64_MIN, all, v1::ENCODING_PLAIN);
}

TEST(Reply, UsesOnlyAcceptedEncodings) {
  ExpectEncoding<int16_t>(128, MakeFormat({v1::ENCODING_INT8, v1::ENCODING_INT16}),
                          v1::ENCODING_INT16);
  ExpectEncoding<uint32_t>(5, MakeFormat({v1::ENCODING_UINT32}), v1::ENCODING_UINT32);
  ExpectEncoding<int64_t>(-5, MakeFormat({v1::ENCODING_UINT32}), v1::ENCODING_PLAIN);
}

TEST(Reply, SharesALargeTensorAndKeepsItAlive) {
  std::vector<int32_t> ids(100'000);
  std::ranges::iota(ids, 0);
  Array<int32_t> values(ids);
  const void* const memory = values.data();
  const std::weak_ptr<const void> owner = values.owner();
  BufferPool pool;

  Rope rope =
      EncodeReply({.batch = {.values = std::move(values)}}, {}, MakeFormatWithAllWidths(), pool)
          .value();

  EXPECT_TRUE(std::ranges::any_of(rope, [&](const auto& chunk) { return chunk.data() == memory; }));
  EXPECT_FALSE(owner.expired());
  rope.clear();
  EXPECT_TRUE(owner.expired());
}

TEST(Reply, RejectsMessageAboveProtobufSizeLimit) {
  const Array<char> mebibyte(std::vector<char>(1 << 20));
  WireWriter message;
  for (int i = 0; i < 2047; ++i) message.AddBytes(1, mebibyte);
  EXPECT_TRUE(WireWriter(message).Finish().ok());
  message.AddBytes(1, mebibyte);
  EXPECT_EQ(std::move(message).Finish().status().code(), absl::StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace sparseprep::test
