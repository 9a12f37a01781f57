#include "service/codec/request.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/located_error.h"
#include "core/base/status.h"
#include "service/codec/batch_decoder.h"
#include "service/codec/table_decoder.h"
#include "service/codec/wire/wire_reader.h"
#include "service/shared_memory/protocol.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

using v1::ProcessRequest;

// Suballocates small tensors from larger blocks, because a request may contain thousands. Not
// thread-safe.
class SmallTensorAllocator final : public Allocator {
 public:
  explicit SmallTensorAllocator(Allocator& upstream) : upstream_(upstream) {}

  std::shared_ptr<void> Allocate(size_t bytes) override {
    if (bytes > kMaxSuballocationBytes) return upstream_.Allocate(bytes);
    if (block_ == nullptr || used_bytes_ + bytes > kBlockBytes) {
      block_ = upstream_.Allocate(kBlockBytes);
      used_bytes_ = 0;
    }
    void* allocation = static_cast<char*>(block_.get()) + used_bytes_;
    used_bytes_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return {block_, allocation};
  }

 private:
  static constexpr size_t kBlockBytes = size_t{64} << 10;
  static constexpr size_t kMaxSuballocationBytes = kBlockBytes / 8;

  Allocator& upstream_;
  std::shared_ptr<void> block_;
  size_t used_bytes_ = 0;
};

absl::Status ReadAcceptedEncodings(RopeView payload, TensorFormat& format) {
  for (uint64_t value = 0; !payload.empty();) {
    if (!ReadVarint(payload, value)) return MakeMalformedMessageError();
    const auto encoding = static_cast<int>(value);
    // A newer client may list encodings that this server does not know.
    if (v1::Encoding_IsValid(encoding)) format.Accept(encoding);
  }
  return absl::OkStatus();
}

// Truncates an overlong token to kTokenBytes + 1 bytes, so that it stays invalid.
std::string ReadToken(RopeView payload) {
  std::string token;
  payload.First(std::min(payload.size(), kTokenBytes + 1)).AppendTo(token);
  return token;
}

absl::Status AppendMessage(RopeView message, const RequestLimits& limits,
                           const KeyListLabels& labels, std::vector<RopeView>& messages) {
  if (std::ssize(messages) >= limits.max_batches) {
    return absl::ResourceExhaustedError(
        absl::StrCat(labels.messages, ": more than the limit of ", limits.max_batches));
  }
  messages.push_back(message);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RequestHeader> ReadRequestHeader(const Rope& request, const RequestLimits& limits) {
  RequestHeader header{.limits = limits};
  std::string& plan_fields = header.source.plan_fields;
  WireReader reader(RopeView(request), /*depth=*/0);
  for (Field field; reader.Next(field);) {
    switch (field.tag) {
      case DelimitedTag(ProcessRequest::kPlanFieldNumber):
        if (std::cmp_greater(plan_fields.size() + field.bytes.size(), limits.max_plan_bytes)) {
          return absl::ResourceExhaustedError(
              absl::StrCat("plan: larger than the limit of ", limits.max_plan_bytes, " bytes"));
        }
        field.bytes.AppendTo(plan_fields);
        break;
      case DelimitedTag(ProcessRequest::kBatchesFieldNumber):
        SP_RETURN_IF_ERROR(AppendMessage(field.payload, limits, kBatchLabels, header.batches));
        break;
      case DelimitedTag(ProcessRequest::kTablesFieldNumber):
        SP_RETURN_IF_ERROR(AppendMessage(field.payload, limits, kTableLabels, header.tables));
        break;
      case VarintTag(ProcessRequest::kAcceptEncodingsFieldNumber):
      case DelimitedTag(ProcessRequest::kAcceptEncodingsFieldNumber):
        if (auto status = ReadAcceptedEncodings(field.payload, header.reply_format); !status.ok()) {
          return PrependContext(status, "accept_encodings: ");
        }
        break;
      case VarintTag(ProcessRequest::kTypedReplyFieldNumber):
        header.reply_format.set_typed(field.value != 0);
        break;
      case VarintTag(ProcessRequest::kNarrowOutputSegmentFieldNumber):
        header.reply_format.set_narrow_when_shared(field.value != 0);
        break;
      case VarintTag(ProcessRequest::kOffsetsFieldNumber):
        header.offsets = field.value != 0;
        break;
      case VarintTag(ProcessRequest::kKeyHealthFieldNumber):
        header.key_health = field.value != 0;
        break;
      case DelimitedTag(ProcessRequest::kInputSegmentFieldNumber):
        header.input_segment = ReadToken(field.payload);
        break;
      case DelimitedTag(ProcessRequest::kOutputSegmentFieldNumber):
        header.output_segment = ReadToken(field.payload);
        break;
      default:
        break;
    }
  }
  if (!reader.status().ok()) return PrependContext(reader.status(), "request: ");
  const bool has_tables = !header.tables.empty();
  if (header.batches.empty() && !has_tables) {
    return MakeInvalidArgumentError("the request has no batches or tables; expected at least one");
  }
  if (!header.batches.empty() && has_tables) {
    return MakeInvalidArgumentError("the request has both batches and tables; expected only one");
  }
  if (header.reply_format.typed() && !header.output_segment.empty()) {
    return MakeInvalidArgumentError(
        "the request has both typed_reply and output_segment; expected at most one");
  }
  const KeyListLabels& labels = has_tables ? kTableLabels : kBatchLabels;
  absl::StatusOr<std::string> key_fields =
      ReadKeyFields((has_tables ? header.tables : header.batches).front(), limits, labels);
  if (!key_fields.ok()) {
    return PrependLocation(key_fields.status(), BatchLabel{0, labels.message}, ": ");
  }
  header.source.key_fields = *std::move(key_fields);
  return header;
}

bool UsesSharedMemory(const Rope& request) {
  WireReader reader(RopeView(request), /*depth=*/0);
  for (Field field; reader.Next(field);) {
    if (field.tag == DelimitedTag(ProcessRequest::kInputSegmentFieldNumber) ||
        field.tag == DelimitedTag(ProcessRequest::kOutputSegmentFieldNumber)) {
      return true;
    }
  }
  return false;
}

absl::StatusOr<std::vector<Batch>> DecodeBatches(const RequestHeader& header,
                                                 const Keys& first_keys, Allocator& allocator,
                                                 SharedInput* shared) {
  SmallTensorAllocator tensor_allocator(allocator);
  BatchDecoder decoder(tensor_allocator,
                       {.shared = shared, .reject_sparse = true, .limits = header.limits});
  decoder.CacheKeys(header.source.key_fields, first_keys);
  std::vector<Batch> batches;
  batches.reserve(header.batches.size());
  for (const RopeView& message : header.batches) {
    absl::StatusOr<Batch> batch = decoder.Decode(message);
    if (!batch.ok()) return PrependLocation(batch.status(), BatchLabel{std::ssize(batches)}, ": ");
    batches.push_back(*std::move(batch));
  }
  return batches;
}

absl::StatusOr<std::vector<Table>> DecodeTables(const RequestHeader& header,
                                                const Keys& first_names, Allocator& allocator,
                                                SharedInput* shared) {
  SmallTensorAllocator buffer_allocator(allocator);
  TableDecoder decoder(header.limits, buffer_allocator, shared);
  decoder.CacheNames(header.source.key_fields, first_names);
  std::vector<Table> tables;
  tables.reserve(header.tables.size());
  for (const RopeView& message : header.tables) {
    SP_ASSIGN_OR_RETURN(Table table, decoder.Decode(message, std::ssize(tables)));
    tables.push_back(std::move(table));
  }
  return tables;
}

}  // namespace sparseprep
