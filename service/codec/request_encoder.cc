#include "service/codec/request_encoder.h"

#include <algorithm>
#include <utility>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "service/codec/request_batches.h"
#include "service/codec/table_encoder.h"
#include "service/shared_memory/request_memory.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

// Copies the chunks that have no owner. A transport may still read a request after the call has
// failed and the caller has freed its arrays.
void CopyUnownedChunks(Rope& rope, Allocator& allocator) {
  for (Array<char>& chunk : rope) {
    if (chunk.owner() != nullptr) continue;
    Buffer<char> copy(allocator, chunk.size());
    std::ranges::copy(chunk, copy.data());
    chunk = std::move(copy).Finish();
  }
}

// Returns an empty block if there is no segment, or the buffers of `input` do not fit in it.
template <class TableOrBatches>
SharedBlock AllocateSharedBlock(const TableOrBatches& input, const RequestSegments* segments) {
  const size_t size = segments != nullptr ? CountSharedBytes(input) : 0;
  char* bytes = size > 0 ? segments->input.TryAllocate(size) : nullptr;
  if (bytes == nullptr) return {};
  return {.bytes = {bytes, size}, .offset = segments->input.FindOffset(bytes).value()};
}

}  // namespace

int ComputeRequestRevision(const RequestParts& parts) {
  const auto has_unsigned_keys = [](const Batch& batch) { return !batch.unsigned_keys.empty(); };
  const bool has_newer_field = !parts.tables.empty() || parts.key_health ||
                               std::ranges::any_of(parts.batches, has_unsigned_keys);
  return has_newer_field ? 2 : 0;
}

absl::StatusOr<Rope> EncodeRequest(const RequestParts& parts, Allocator& allocator,
                                   const RequestSegments* segments) {
  using Request = v1::ProcessRequest;
  WireWriter request;
  request.AddBytes(Request::kPlanFieldNumber, parts.plan);
  if (parts.offsets) request.AddVarint(Request::kOffsetsFieldNumber, 1);
  if (parts.key_health) request.AddVarint(Request::kKeyHealthFieldNumber, 1);
  if (segments != nullptr) {
    request.AddString(Request::kInputSegmentFieldNumber, segments->input_token);
    request.AddString(Request::kOutputSegmentFieldNumber, segments->output_token);
  }

  for (int encoding = v1::ENCODING_PLAIN + 1; v1::Encoding_IsValid(encoding); ++encoding) {
    request.AddVarint(Request::kAcceptEncodingsFieldNumber, encoding);
  }
  SharedBlock block = AllocateSharedBlock(parts.batches, segments);
  SP_RETURN_IF_ERROR(AddRequestBatches(request, parts.batches, {.repeat_keys = parts.repeat_keys},
                                       block, allocator));
  if (segments != nullptr) segments->input.ShrinkLastAllocation(block.bytes.size());
  for (int64_t index = 0; index < std::ssize(parts.tables); ++index) {
    const Table& table = parts.tables[index];
    const absl::StatusOr<WireWriter> message =
        EncodeTable(table, AllocateSharedBlock(table, segments));
    if (!message.ok()) return PrependLocation(message.status(), BatchLabel{index, "table"}, ", ");
    request.AddMessage(Request::kTablesFieldNumber, *message);
  }
  SP_ASSIGN_OR_RETURN(Rope rope, std::move(request).Finish());
  CopyUnownedChunks(rope, allocator);
  return rope;
}

}  // namespace sparseprep
