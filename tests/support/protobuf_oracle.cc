// Both decoders convert the request to one canonical form, so that the results can be compared as
// messages.
#include "tests/support/protobuf_oracle.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "google/protobuf/util/field_comparator.h"
#include "google/protobuf/util/message_differencer.h"
#include "service/codec/batch_decoder.h"
#include "service/codec/plan_decoder.h"
#include "service/codec/plan_encoder.h"
#include "service/codec/request.h"
#include "service/shared_memory/protocol.h"
#include "service/shared_memory/request_memory.h"
#include "tests/service/messages.h"
#include "tests/support/arrays.h"
#include "tests/support/canonical_tables.h"
#include "tests/support/rows.h"
#include "tests/support/segments.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

// Returns the segment's contents: random bits, then small numbers that fit in int32 at any width.
const std::string& GetSharedBytes() {
  static const std::string bytes = [] {
    RandomGenerator rng(0);
    std::vector<uint64_t> words(32);
    for (size_t i = 0; i < words.size(); ++i) words[i] = i < 16 ? rng.NextBits() : i;
    return ToRawBytes(words);
  }();
  return bytes;
}

template <class List>
v1::Tensor MakeIntegerTensor(const List& elements, v1::DType dtype = v1::DTYPE_INT32) {
  v1::Tensor tensor;
  tensor.set_dtype(dtype);
  tensor.mutable_int64s()->Add(elements.begin(), elements.end());
  return tensor;
}

// Stores floats as bytes, so that NaNs compare equal.
v1::Tensor MakeFloatTensor(const std::string& bytes) {
  v1::Tensor tensor;
  tensor.set_raw(bytes);
  return tensor;
}

// Decoding with the codec.

void FillCanonicalBatch(const Batch& batch, v1::Batch& canonical) {
  for (const std::string& key : batch.keys) canonical.add_keys(key);
  *canonical.mutable_lengths() = MakeIntegerTensor(batch.lengths);
  *canonical.mutable_values() = MakeIntegerTensor(
      Widen(batch.values), batch.id_type == IdType::kInt32 ? v1::DTYPE_INT32 : v1::DTYPE_INT64);
  if (batch.weights) {
    *canonical.mutable_weights() = MakeFloatTensor(ToRawBytes(ToVector(*batch.weights)));
  }
  if (batch.strides) *canonical.mutable_strides() = MakeIntegerTensor(*batch.strides);
  if (batch.inverse_indices) {
    *canonical.mutable_inverse_indices() = MakeIntegerTensor(*batch.inverse_indices);
  }
  if (batch.batch_size) canonical.set_batch_size(*batch.batch_size);
  canonical.set_ranks(batch.ranks);
  for (const int32_t key : batch.unsigned_keys) canonical.add_unsigned_keys(key);
}

absl::StatusOr<v1::ProcessRequest> ReadWithCodec(Rope request, Request& decoded) {
  static const std::shared_ptr<const Segment> segment = MakeSegment(GetSharedBytes());
  SharedInput shared(segment, std::numeric_limits<uint64_t>::max());
  StrictAllocator allocator;
  SP_ASSIGN_OR_RETURN(const RequestHeader header, ReadRequestHeader(request));
  SP_ASSIGN_OR_RETURN(const Plan plan, DecodePlan(header.source.plan_fields));
  SP_ASSIGN_OR_RETURN(const Keys keys, ParseKeys(header.source.key_fields));
  SP_ASSIGN_OR_RETURN(const std::vector<Batch> batches,
                      DecodeBatches(header, keys, allocator, &shared));
  SP_ASSIGN_OR_RETURN(decoded.tables, DecodeTables(header, keys, allocator, &shared));
  decoded.plan = plan;
  // The batches must not point into the request, and the tables must own the chunks that they view.
  request.clear();

  v1::ProcessRequest canonical;
  if (!canonical.mutable_plan()->ParseFromString(Flatten({EncodePlan(plan)}))) {
    return absl::InternalError("the plan's encoding does not parse");
  }
  for (const Batch& batch : batches) FillCanonicalBatch(batch, *canonical.add_batches());
  for (const Table& table : decoded.tables) *canonical.add_tables() = ToCanonicalTable(table);
  for (int encoding = 0; encoding < v1::Encoding_ARRAYSIZE; ++encoding) {
    if (header.reply_format.Accepts(encoding)) canonical.mutable_accept_encodings()->Add(encoding);
  }
  canonical.set_typed_reply(header.reply_format.typed());
  canonical.set_narrow_output_segment(header.reply_format.narrow_when_shared());
  canonical.set_offsets(header.offsets);
  canonical.set_key_health(header.key_health);
  canonical.set_input_segment(header.input_segment);
  canonical.set_output_segment(header.output_segment);
  return canonical;
}

// Decoding with protobuf. These functions throw ExpectedError if the request violates a rule.

std::string GetRawBytes(const v1::Tensor& tensor) {
  return ResolveBytes(tensor.raw(), tensor.has_shared() ? &tensor.shared() : nullptr,
                      GetSharedBytes());
}

v1::DType ResolveDType(const v1::Tensor& tensor, v1::DType default_dtype) {
  Require(v1::DType_IsValid(tensor.dtype()), "the dtype is known");
  Require(tensor.encoding() >= 0 && tensor.encoding() < v1::ENCODING_SPARSE, "encodings are known");
  Require(tensor.gaps().empty(), "only replies have gaps");
  std::vector<v1::DType> populated_dtypes;
  if (tensor.int32s_size() > 0) populated_dtypes.push_back(v1::DTYPE_INT32);
  if (tensor.int64s_size() > 0) populated_dtypes.push_back(v1::DTYPE_INT64);
  if (tensor.floats_size() > 0) populated_dtypes.push_back(v1::DTYPE_FLOAT32);
  Require(populated_dtypes.empty() || tensor.encoding() == v1::ENCODING_PLAIN,
          "only raw has an encoding");
  if (!GetRawBytes(tensor).empty()) populated_dtypes.push_back(tensor.dtype());
  Require(populated_dtypes.size() <= 1, "one field contains the elements");
  if (populated_dtypes.empty()) {
    return tensor.dtype() == v1::DTYPE_UNSPECIFIED ? default_dtype : tensor.dtype();
  }
  Require(populated_dtypes[0] != v1::DTYPE_UNSPECIFIED, "raw needs a dtype");
  Require(tensor.dtype() == populated_dtypes[0] || tensor.dtype() == v1::DTYPE_UNSPECIFIED,
          "dtypes agree");
  return populated_dtypes[0];
}

std::vector<int64_t> DecodeRawIntegers(const v1::Tensor& tensor, v1::DType dtype) {
  const int encoding = tensor.encoding();
  const bool is_plain = encoding == v1::ENCODING_PLAIN;
  // The other encodings are pairs, signed then unsigned, of 1, 2 and 4 bytes.
  const size_t width = is_plain ? (dtype == v1::DTYPE_INT32 ? 4 : 8) : 1 << ((encoding - 1) / 2);
  const bool is_signed = is_plain || encoding % 2 == 1;
  const std::string raw = GetRawBytes(tensor);
  Require(raw.size() % width == 0, "raw contains whole elements");
  std::vector<int64_t> elements;
  for (size_t first = 0; first < raw.size(); first += width) {
    int64_t element = is_signed && (raw[first + width - 1] & 0x80) != 0 ? -1 : 0;
    std::memcpy(&element, &raw[first], width);
    elements.push_back(element);
  }
  return elements;
}

// Only ids may stay int64.
void CanonicalizeIntegers(v1::Tensor& tensor, bool is_ids = false) {
  const v1::DType dtype = ResolveDType(tensor, v1::DTYPE_INT64);
  Require(dtype != v1::DTYPE_FLOAT32, "integers are not floats");
  std::vector<int64_t> elements = DecodeRawIntegers(tensor, dtype);
  elements.insert(elements.end(), tensor.int32s().begin(), tensor.int32s().end());
  elements.insert(elements.end(), tensor.int64s().begin(), tensor.int64s().end());
  tensor = MakeIntegerTensor(elements, is_ids ? dtype : v1::DTYPE_INT32);
  Require(tensor.dtype() == v1::DTYPE_INT64 ||
              std::ranges::all_of(elements, std::in_range<int32_t, int64_t>),
          "elements fit their type");
}

void CanonicalizeFloats(v1::Tensor& tensor) {
  Require(ResolveDType(tensor, v1::DTYPE_FLOAT32) == v1::DTYPE_FLOAT32, "weights are floats");
  Require(tensor.encoding() == v1::ENCODING_PLAIN, "floats are plain");
  Require(GetRawBytes(tensor).size() % sizeof(float) == 0, "raw contains whole elements");
  tensor = MakeFloatTensor(GetRawBytes(tensor) + ToRawBytes(ToVector(tensor.floats())));
}

void CanonicalizeBatch(v1::Batch& batch) {
  for (const std::string& key : batch.keys()) {
    Require(std::ssize(key) <= RequestLimits().max_name_bytes, "names are within their limit");
  }
  CanonicalizeIntegers(*batch.mutable_lengths());
  CanonicalizeIntegers(*batch.mutable_values(), /*is_ids=*/true);
  if (batch.has_weights()) CanonicalizeFloats(*batch.mutable_weights());
  if (batch.has_strides()) CanonicalizeIntegers(*batch.mutable_strides());
  if (batch.has_inverse_indices()) CanonicalizeIntegers(*batch.mutable_inverse_indices());
  if (batch.ranks() == 0) batch.set_ranks(1);
}

void ValidateFeature(const v1::Feature& feature) {
  Require(feature.vocabulary().strings().empty() || feature.vocabulary().integers().empty(),
          "a vocabulary has one kind of token");
  for (const v1::Feature& input : feature.cross().inputs()) ValidateFeature(input);
}

void ValidateStage(const v1::Stage& stage) {
  for (const v1::Feature& feature : stage.extract().features()) ValidateFeature(feature);
  Require(stage.op_case() != v1::Stage::OP_NOT_SET, "a stage has an op");
  Require(!stage.truncate().has_limit() || stage.truncate().limits().empty(), "one limit is given");
  Require(v1::Truncate::Keep_IsValid(stage.truncate().keep()) &&
              v1::Hash::Method_IsValid(stage.hash().method()) &&
              v1::Bounds::OnError_IsValid(stage.bounds().on_error()) &&
              v1::Partition::By_IsValid(stage.partition().by()) &&
              v1::Partition::OutOfRange_IsValid(stage.partition().out_of_range()),
          "a stage's enums are known");
}

v1::ProcessRequest ReadWithProtobuf(const std::string& bytes) {
  v1::ProcessRequest request;
  Require(request.ParseFromString(bytes), "protobuf parses it");
  request.DiscardUnknownFields();
  Require(request.batches().empty() != request.tables().empty(), "a request has batches or tables");
  Require(!request.typed_reply() || request.output_segment().empty(), "shared replies are raw");
  Require(request.mutable_plan()->stages_size() <= kMaxStages, "stages are within their limit");
  for (const v1::Stage& stage : request.plan().stages()) ValidateStage(stage);
  for (v1::Batch& batch : *request.mutable_batches()) CanonicalizeBatch(batch);
  for (int index = 1; index < request.batches_size(); ++index) {
    v1::Batch& batch = *request.mutable_batches(index);
    const auto& previous_keys = request.batches(index - 1).keys();
    if (batch.keys().empty() && batch.lengths().int64s_size() >= previous_keys.size()) {
      *batch.mutable_keys() = previous_keys;
    }
  }
  for (v1::Table& table : *request.mutable_tables()) CanonicalizeTable(table, GetSharedBytes());

  const std::vector<int> accepted_encodings = ToVector(request.accept_encodings());
  request.clear_accept_encodings();
  for (int encoding = 0; encoding < v1::Encoding_ARRAYSIZE; ++encoding) {
    if (std::ranges::contains(accepted_encodings, encoding)) {
      request.mutable_accept_encodings()->Add(encoding);
    }
  }
  // The codec truncates an overlong token to kTokenBytes + 1 bytes.
  for (std::string* token : {request.mutable_input_segment(), request.mutable_output_segment()}) {
    token->resize(std::min(token->size(), kTokenBytes + 1));
  }
  return request;
}

bool AreRequestsEqual(const v1::ProcessRequest& a, const v1::ProcessRequest& b) {
  google::protobuf::util::DefaultFieldComparator comparator;
  comparator.set_treat_nan_as_equal(true);
  google::protobuf::util::MessageDifferencer differencer;
  differencer.set_field_comparator(&comparator);
  return differencer.Compare(a, b);
}

// These limits also apply to fields that a later occurrence replaces, which a parsed message lacks.
bool IsFeatureLimitError(const absl::Status& status) {
  return absl::StartsWith(status.message(), "plan: feature ") ||
         absl::StartsWith(status.message(), "plan: crosses ");
}

std::string CompareDecodedRequests(const absl::StatusOr<v1::ProcessRequest>& actual,
                                   const std::string& bytes) {
  try {
    const v1::ProcessRequest expected = ReadWithProtobuf(bytes);
    if (IsFeatureLimitError(actual.status())) return "";
    if (!actual.ok()) return "a legal request got " + actual.status().ToString();
    if (AreRequestsEqual(*actual, expected)) return "";
    return absl::StrCat("the codec read\n", actual->ShortDebugString(), "\nnot\n",
                        expected.ShortDebugString());
  } catch (const ExpectedError& error) {
    // The codec may reach a limit before it reaches the invalid field.
    const bool exceeds_limit = absl::IsResourceExhausted(actual.status()) &&
                               absl::StrContains(actual.status().message(), "limit");
    if (absl::IsInvalidArgument(actual.status()) || exceeds_limit) return "";
    return absl::StrCat("got ", actual.status().ToString(),
                        " for a request that violates the rule that ", error.reason);
  }
}

}  // namespace

Comparison CompareWithProtobuf(const std::string& request, RandomGenerator& rng) {
  const int64_t max_chunk_bytes = rng.LogUniform(2 * std::ssize(request) + 1);
  Request decoded;
  const absl::StatusOr<v1::ProcessRequest> actual = ReadWithCodec(
      SplitIntoChunks(request, [&] { return rng.UniformBetween(0, max_chunk_bytes); }), decoded);
  return {.accepted = actual.ok(),
          .difference = CompareDecodedRequests(actual, request),
          .decoded = std::move(decoded)};
}

}  // namespace sparseprep::test
