#include "service/codec/request.h"

#include <limits>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "gtest/gtest.h"
#include "service/codec/batch_decoder.h"
#include "service/codec/plan_decoder.h"
#include "sparseprep/error_location.h"
#include "tests/service/messages.h"
#include "tests/support/arrays.h"

namespace sparseprep::test {
namespace {

absl::StatusOr<std::vector<Batch>> DecodeRequest(const Rope& request,
                                                 const RequestLimits& limits = {}) {
  BufferPool pool;
  SP_ASSIGN_OR_RETURN(const RequestHeader header, ReadRequestHeader(request, limits));
  SP_RETURN_IF_ERROR(DecodePlan(header.source.plan_fields).status());
  SP_ASSIGN_OR_RETURN(const Keys keys, ParseKeys(header.source.key_fields));
  return DecodeBatches(header, keys, pool);
}

absl::StatusOr<std::vector<Batch>> DecodeRequest(const std::string& text) {
  return DecodeRequest(SerializeRequest(ParseRequest(text)));
}

template <class Stored>
void ExpectIdsDecodeAtAnyChunkSize(v1::Encoding encoding, bool stored_narrow) {
  SCOPED_TRACE(v1::Encoding_Name(encoding));
  std::vector<Stored> ids = {std::numeric_limits<Stored>::min(),
                             std::numeric_limits<Stored>::max()};
  for (int i = 0; i < 9000; ++i) ids.push_back(static_cast<Stored>(i * 0x9E3779B97F4A7C15));
  v1::ProcessRequest request;
  v1::Tensor& values = *request.add_batches()->mutable_values();
  values.set_dtype(v1::DTYPE_INT64);
  values.set_encoding(encoding);
  values.set_raw(ToRawBytes(ids));

  for (const size_t chunk_bytes : {1, 3, 8, 13, 1001, 1 << 20}) {
    const Batch batch = DecodeRequest(SplitIntoChunks(request.SerializeAsString(), [&] {
                          return chunk_bytes;
                        }))->at(0);
    EXPECT_EQ(Widen(batch.values), std::vector<int64_t>(ids.begin(), ids.end()));
    EXPECT_EQ(batch.id_type, IdType::kInt64);
    EXPECT_EQ(std::holds_alternative<Array<int32_t>>(batch.values), stored_narrow);
  }
}

TEST(Request, DecodesEveryEncodingAtAnyChunkSizeAndKeepsNarrowIds) {
  ExpectIdsDecodeAtAnyChunkSize<int8_t>(v1::ENCODING_INT8, true);
  ExpectIdsDecodeAtAnyChunkSize<uint8_t>(v1::ENCODING_UINT8, true);
  ExpectIdsDecodeAtAnyChunkSize<int16_t>(v1::ENCODING_INT16, true);
  ExpectIdsDecodeAtAnyChunkSize<uint16_t>(v1::ENCODING_UINT16, true);
  ExpectIdsDecodeAtAnyChunkSize<int32_t>(v1::ENCODING_INT32, true);
  ExpectIdsDecodeAtAnyChunkSize<uint32_t>(v1::ENCODING_UINT32, false);
  ExpectIdsDecodeAtAnyChunkSize<int64_t>(v1::ENCODING_PLAIN, false);
}

TEST(Request, BatchWithoutKeysHasThePreviousKeysIfItHasALengthForEach) {
  const std::vector<Batch> batches = DecodeRequest(R"(
    batches {keys: "a"} batches {lengths {int32s: 0}}
    batches {keys: ["b", "c"]} batches {lengths {int32s: [0, 0]}}
    batches {lengths {int32s: 0}} batches {lengths {int32s: [0, 0]}})")
                                         .value();
  EXPECT_TRUE(batches[1].keys == Keys({"a"}));
  EXPECT_TRUE(batches[3].keys == Keys({"b", "c"}));
  EXPECT_TRUE(batches[4].keys.empty());
  EXPECT_TRUE(batches[5].keys.empty());
}

TEST(Request, DecodesEveryBatchField) {
  const Batch batch = DecodeRequest(R"(batches {
    keys: ["a", "b"] lengths {int64s: [2, 1]} values {int32s: [-1, 2, 3]}
    weights {floats: [0.5, 1, 2]} batch_size: 3 strides {int32s: [1, 0, 0, 1]} ranks: 2
    inverse_indices {dtype: DTYPE_INT64 encoding: ENCODING_UINT8 raw: "\0\1\2"}})")
                          ->at(0);
  EXPECT_TRUE(batch.keys == Keys({"a", "b"}));
  EXPECT_EQ(ToVector(batch.lengths), std::vector({2, 1}));
  EXPECT_EQ(Widen(batch.values), std::vector<int64_t>({-1, 2, 3}));
  EXPECT_EQ(batch.id_type, IdType::kInt32);
  EXPECT_EQ(ToVector(batch.weights.value()), std::vector({0.5F, 1.0F, 2.0F}));
  EXPECT_EQ(batch.batch_size, 3);
  EXPECT_EQ(ToVector(batch.strides.value()), std::vector({1, 0, 0, 1}));
  EXPECT_EQ(batch.ranks, 2);
  EXPECT_EQ(ToVector(batch.inverse_indices.value()), std::vector({0, 1, 2}));
}

TEST(Request, DistinguishesEmptyFieldFromAbsent) {
  const std::vector<Batch> batches =
      *DecodeRequest("batches {} batches {weights {} batch_size: 0}");
  EXPECT_FALSE(batches[0].weights || batches[0].batch_size || batches[0].strides);
  EXPECT_EQ(batches[0].id_type, IdType::kInt64);
  EXPECT_EQ(batches[0].ranks, 1);
  EXPECT_TRUE(batches[1].weights && batches[1].batch_size);
}

TEST(Request, BatchesWithEqualKeysShareOneList) {
  const std::vector<Batch> batches = *DecodeRequest(R"(
    batches {keys: ["a", "b"]} batches {keys: ["a", "b"]} batches {keys: ["a", "b", "c"]}
    batches {keys: ["a"]} batches {keys: ["a", "b"]} batches {keys: ["a", "b", "c"]})");
  const auto get_key_storage = [&](int batch) { return &batches[batch].keys[0]; };
  EXPECT_EQ(get_key_storage(1), get_key_storage(0));
  EXPECT_EQ(get_key_storage(4), get_key_storage(0));
  EXPECT_EQ(get_key_storage(5), get_key_storage(2));
  EXPECT_TRUE(batches[2].keys == Keys({"a", "b", "c"}));
  EXPECT_TRUE(batches[3].keys == Keys({"a"}));
}

TEST(Request, SmallTensorsAreAlignedAndDoNotOverlap) {
  v1::ProcessRequest request;
  for (int i = 0; i < 600; ++i) {
    v1::Tensor& lengths = *request.add_batches()->mutable_lengths();
    while (lengths.int32s_size() < i) lengths.add_int32s(i);
  }
  const std::vector<Batch> batches = *DecodeRequest(SerializeRequest(request));
  for (int i = 0; i < 600; ++i) {
    EXPECT_EQ(ToVector(batches[i].lengths), std::vector<int32_t>(i, i));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(batches[i].lengths.data()) % Allocator::kAlignment, 0);
  }
}

TEST(Request, DecodesEveryPlanOption) {
  const Plan plan = *DecodePlan(ParseRequest(R"(plan {
    tables {key: "a" value: 10}
    stages {merge {pad_to: 0}} stages {merge {}} stages {expand {}}
    stages {partition {
      shards: 2 by: BY_MODULO out_of_range: OUT_OF_RANGE_SPREAD keep_ids: true permutation: true
      boundaries {key: "a" value {values: [0, 3, 10]}} total_blocks {key: "b" value: 4}}}
    stages {partition {positions: true keep_ids_keys: "a" data_parallel: ["b", "c"]}}
    stages {select {keys: ["x", "y"] sources: ["a", "a"]}}})")
                                    .SerializeAsString());
  EXPECT_EQ(plan.tables.at("a"), 10);
  EXPECT_EQ(std::get<Merge>(plan.stages.at(0)).pad_to, 0);
  EXPECT_FALSE(std::get<Merge>(plan.stages.at(1)).pad_to);
  EXPECT_TRUE(std::holds_alternative<Expand>(plan.stages.at(2)));
  const auto& all_options = std::get<Partition>(plan.stages.at(3));
  EXPECT_EQ(all_options.shards, 2);
  EXPECT_EQ(all_options.by, Partition::By::kModulo);
  EXPECT_EQ(all_options.out_of_range, Partition::OutOfRange::kSpread);
  EXPECT_EQ(all_options.boundaries.at("a"), std::vector<int64_t>({0, 3, 10}));
  EXPECT_EQ(all_options.total_blocks.at("b"), 4);
  EXPECT_TRUE(all_options.keep_ids && all_options.permutation && !all_options.positions);
  const auto& defaults = std::get<Partition>(plan.stages.at(4));
  EXPECT_EQ(defaults.by, Partition::By::kBlock);
  EXPECT_EQ(defaults.out_of_range, Partition::OutOfRange::kReject);
  EXPECT_TRUE(!defaults.keep_ids && !defaults.permutation && defaults.positions);
  using NameList = std::vector<std::string>;
  EXPECT_EQ(defaults.keep_ids_keys, NameList({"a"}));
  EXPECT_EQ(defaults.data_parallel, NameList({"b", "c"}));
  EXPECT_EQ(std::get<Select>(plan.stages.at(5)).keys, NameList({"x", "y"}));
  EXPECT_EQ(std::get<Select>(plan.stages.at(5)).sources, NameList({"a", "a"}));
}

TEST(Request, ErrorsIncludeBatchOrStageIndexAndField) {
  const std::vector<std::pair<std::string, std::string>> invalid_cases = {
      {"batches {values {dtype: 9}}", "batch 1: values: unknown dtype 9"},
      {"batches {values {encoding: 9}}", "batch 1: values: unknown encoding 9"},
      {"batches {values {raw: 'abcd'}}", "batch 1: values: a raw tensor needs a dtype"},
      {"batches {values {dtype: DTYPE_INT64 raw: 'abcd'}}",
       "batch 1: values: raw has 4 bytes; expected a multiple of 8"},
      {"batches {values {dtype: DTYPE_INT32 raw: 'abcd' int32s: 1}}",
       "batch 1: values: more than one of"},
      {"batches {values {int32s: 1 int64s: 1}}", "batch 1: values: more than one of"},
      {"batches {values {dtype: DTYPE_INT32 int64s: 1}}", "batch 1: values: dtype is DTYPE_INT32"},
      {"batches {values {encoding: ENCODING_INT8 int64s: 1}}", "batch 1: values: encoding is"},
      {"batches {values {floats: 1}}", "batch 1: values: dtype is DTYPE_FLOAT32"},
      {R"(batches {values {dtype: DTYPE_INT32 encoding: ENCODING_UINT32 raw: '\0\0\0\200'}})",
       "batch 1: values: element 0 is 2147483648"},
      {"batches {weights {int32s: 1}}", "batch 1: weights: dtype is DTYPE_INT32"},
      {"batches {weights {dtype: DTYPE_FLOAT32 encoding: ENCODING_INT8 raw: 'abcd'}}",
       "batch 1: weights: encoding is ENCODING_INT8"},
      {"batches {lengths {int64s: [2147483647, 2147483648]}}",
       "batch 1: lengths: element 1 is 2147483648"},
      {"batches {strides {int64s: [-2147483648, -2147483649]}}",
       "batch 1: strides: element 1 is -2147483649"},
      {"batches {inverse_indices {int64s: 4294967296}}", "batch 1: inverse_indices: element 0"},
      {"batches {values {encoding: ENCODING_SPARSE}}",
       "batch 1: values: ENCODING_SPARSE is only for accept_encodings"},
      {"batches {lengths {dtype: DTYPE_INT32 gaps: 'a' raw: 'abcd'}}",
       "batch 1: lengths: only a reply's tensors may have gaps"},
      {"batches {values {dtype: DTYPE_INT32 shared {size: 4}}}",
       "batch 1: values: the tensor is shared, but no segment is named for it"},
      {"plan {stages {expand {}} stages {}}", "stage 1: has no op"},
      {"plan {stages {partition {by: 2}}}", "stage 0: partition.by has the unknown value 2"},
      {"plan {stages {partition {out_of_range: 2}}}", "stage 0: partition.out_of_range"},
  };
  for (const auto& [text, message] : invalid_cases) {
    const absl::Status status = DecodeRequest("batches {} " + text).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << text;
    EXPECT_EQ(status.message().substr(0, message.size()), message);
    EXPECT_EQ(GetErrorLocation(status),
              message.starts_with("batch 1") ? ErrorLocation{.batch = 1} : ErrorLocation{})
        << text;
  }
}

TEST(Request, ElementThatOverflowsInt32HasItsKeyAndRowInTheLocation) {
  for (const std::string field : {"lengths", "inverse_indices"}) {
    const absl::Status status = DecodeRequest("batches {} batches {keys: ['a', 'b'] " + field +
                                              " {int64s: [0, 0, 0, 0, 0, 4294967296]}}")
                                    .status();
    EXPECT_EQ(GetErrorLocation(status), (ErrorLocation{.batch = 1, .key = "b", .row = 2}))
        << status;
  }
}

// Calls `grow` on a request `limit` times and expects success, then once more and expects
// RESOURCE_EXHAUSTED.
template <class Grow>
void ExpectLimit(int64_t limit, const RequestLimits& limits, Grow grow) {
  v1::ProcessRequest request = ParseRequest("batches {} batches {}");
  for (int64_t i = 0; i < limit; ++i) grow(request);
  EXPECT_EQ(DecodeRequest(SerializeRequest(request), limits).status(), absl::OkStatus());
  grow(request);
  EXPECT_EQ(DecodeRequest(SerializeRequest(request), limits).status().code(),
            absl::StatusCode::kResourceExhausted);
}

TEST(Request, EachLimitIsExact) {
  const auto add_stage = [](auto& request) {
    request.mutable_plan()->add_stages()->mutable_expand();
  };
  ExpectLimit(3, {.max_batches = 5}, [](auto& request) { request.add_batches(); });
  ExpectLimit(kMaxKeys, {}, [](auto& request) { request.mutable_batches(0)->add_keys(); });
  ExpectLimit(kMaxKeys, {}, [](auto& request) { request.mutable_batches(1)->add_keys(); });
  ExpectLimit(kMaxStages, {}, add_stage);
  ExpectLimit(3, {.max_plan_bytes = 2 + 3 * 4}, add_stage);
}

}  // namespace
}  // namespace sparseprep::test
