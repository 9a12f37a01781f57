#include "service/server/processor/processor.h"

#include <memory>
#include <utility>

#include "core/base/status.h"
#include "service/codec/reply.h"
#include "service/common/catch_exceptions.h"
#include "service/common/extracted_ids.h"

namespace sparseprep {
namespace {

// Excludes `chunk` itself and the contents of its buffers.
size_t CountMetadataBytes(const ColumnChunk& chunk) {
  size_t bytes = chunk.buffers.capacity() * sizeof(Array<char>) +
                 chunk.children.capacity() * sizeof(ColumnChunk);
  for (const ColumnChunk& child : chunk.children) bytes += CountMetadataBytes(child);
  if (chunk.dictionary) bytes += sizeof(ColumnChunk) + CountMetadataBytes(*chunk.dictionary);
  return bytes;
}

// A decoded chunk can be 70 times as large as its message, and is not allocated by an Allocator.
size_t CountMetadataBytes(const std::vector<Table>& tables) {
  size_t bytes = tables.size() * sizeof(Table);
  for (const Table& table : tables) {
    for (const std::vector<ColumnChunk>& chunks : table.columns) {
      bytes += sizeof(std::vector<ColumnChunk>) + chunks.capacity() * sizeof(ColumnChunk);
      for (const ColumnChunk& chunk : chunks) bytes += CountMetadataBytes(chunk);
    }
  }
  return bytes;
}

}  // namespace

Processor::Processor(ProcessorOptions options)
    : options_(std::move(options)), engine_(options_.engine), plan_cache_(options_.plan_cache) {}

absl::StatusOr<Rope> Processor::Process(Rope request, RequestStats& stats, ProcessOptions options) {
  if (options.allocator == nullptr) options.allocator = &engine_.allocator();
  return CatchExceptions([&]() -> absl::StatusOr<Rope> {
    const Stopwatch decode_stopwatch;
    absl::StatusOr<DecodedRequest> decoded = Decode(request, *options.allocator, stats);
    // Tables view the message, and admission counts its memory only until `request` is cleared.
    if (!decoded.ok() || decoded->tables.empty()) request.clear();
    stats.stages[kDecodeStage] = decode_stopwatch.elapsed();
    SP_RETURN_IF_ERROR(decoded.status());

    SP_ASSIGN_OR_RETURN(const Result result, Run(*decoded, options, stats));
    decoded->batches.clear();
    decoded->tables.clear();
    decoded->table_metadata_reservation.reset();
    request.clear();
    if (options.cancelled != nullptr && *options.cancelled)
      return absl::CancelledError("the request was cancelled");
    return Encode(result, *decoded, *options.allocator, stats);
  });
}

absl::StatusOr<Processor::DecodedRequest> Processor::Decode(const Rope& request,
                                                            Allocator& allocator,
                                                            RequestStats& stats) {
  SP_ASSIGN_OR_RETURN(const RequestHeader header, ReadRequestHeader(request, options_.limits));
  std::unique_ptr<SharedInput> input;
  if (!header.input_segment.empty()) {
    SP_ASSIGN_OR_RETURN(auto segment, segments_.Find(header.input_segment));
    input = std::make_unique<SharedInput>(std::move(segment), options_.max_shared_bytes);
  }
  std::unique_ptr<SharedOutput> output;
  if (!header.output_segment.empty()) {
    SP_ASSIGN_OR_RETURN(auto segment, segments_.Find(header.output_segment));
    output = std::make_unique<SharedOutput>(std::move(segment), allocator);
  }
  SP_ASSIGN_OR_RETURN(Program program, plan_cache_.FindOrCompile(header.source, options_.limits,
                                                                 &stats.plan_was_cached.emplace()));
  DecodedRequest decoded{.program = std::move(program),
                         .reply_format = header.reply_format,
                         .offsets = header.offsets,
                         .key_health = header.key_health,
                         .shared_output = std::move(output)};
  const Keys& keys = decoded.program.keys();
  if (header.tables.empty()) {
    SP_ASSIGN_OR_RETURN(decoded.batches, DecodeBatches(header, keys, allocator, input.get()));
    for (const Batch& batch : decoded.batches) stats.ids_in += Size(batch.values);
  } else {
    SP_ASSIGN_OR_RETURN(decoded.tables, DecodeTables(header, keys, allocator, input.get()));
    decoded.table_metadata_reservation = allocator.Allocate(CountMetadataBytes(decoded.tables));
  }
  if (input) stats.shared_bytes_in = input->bytes_viewed();
  return decoded;
}

absl::StatusOr<Result> Processor::Run(const DecodedRequest& request, const ProcessOptions& options,
                                      RequestStats& stats) const {
  Timings timings;
  SharedOutput* shared_output = request.shared_output.get();
  const TensorFormat format = request.reply_format;
  const bool may_narrow = shared_output == nullptr || format.narrow_when_shared();
  const RunOptions run_options{.narrow_ids = may_narrow && format.AcceptsNarrowIds(),
                               .offsets = request.offsets,
                               .allocator = options.allocator,
                               .result_allocator = shared_output,
                               .timings = &timings,
                               .device_report = &stats.device,
                               .cancelled = options.cancelled,
                               .key_health = request.key_health,
                               .narrow_lengths = may_narrow && format.AcceptsNarrowLengths()};
  const bool has_tables = !request.tables.empty();
  absl::StatusOr<Result> result =
      has_tables ? engine_.RunTables(request.program, request.tables, run_options)
                 : engine_.Run(request.program, request.batches, run_options);
  if (has_tables && result.ok()) stats.ids_in = EstimateExtractedIdCount(*result);
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    stats.stages[kFirstEngineStage + phase] = timings[static_cast<Phase>(phase)];
  }
  stats.id_was_rejected = IsIdOutOfRangeError(result.status());
  return result;
}

absl::StatusOr<Rope> Processor::Encode(const Result& result, const DecodedRequest& request,
                                       Allocator& allocator, RequestStats& stats) const {
  const Stopwatch encode_stopwatch;
  std::vector<StageTime> timings;
  timings.reserve(kStageCount);
  for (size_t stage = 0; stage < kStageCount; ++stage) {
    if (const std::optional<Seconds>& time = stats.stages[stage]) {
      timings.push_back({.stage = kStageNames[stage], .seconds = time->count()});
    }
  }
  SharedOutput* shared_output = request.shared_output.get();
  absl::StatusOr<Rope> reply =
      EncodeReply(result, timings, request.reply_format, allocator, shared_output);
  stats.stages[kEncodeStage] = encode_stopwatch.elapsed();
  if (reply.ok()) {
    stats.ids_out = Size(result.batch.values);
    if (shared_output != nullptr) stats.shared_bytes_out = shared_output->bytes_used();
    stats.health = result.health;
  }
  return reply;
}

}  // namespace sparseprep
