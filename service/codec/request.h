// Decodes a ProcessRequest in two steps, so that a cached Program can supply its keys:
//
//   absl::StatusOr<RequestHeader> header = ReadRequestHeader(rope, limits);
//   absl::StatusOr<Program> program = CompileProgram(header->source);  // Or from a cache.
//   absl::StatusOr<std::vector<Batch>> batches = DecodeBatches(*header, program->keys(), pool);
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/codec/limits.h"
#include "service/codec/program_source.h"
#include "service/codec/tensor/tensor_format.h"
#include "service/codec/wire/rope.h"
#include "sparseprep/allocator.h"
#include "sparseprep/batch.h"
#include "sparseprep/table.h"

namespace sparseprep {

class SharedInput;

// The top-level fields of a ProcessRequest, with its plan, batches and tables still serialized.
struct RequestHeader {
  RequestLimits limits;
  ProgramSource source;
  // Exactly one of these is not empty. They point into the request.
  std::vector<RopeView> batches;
  std::vector<RopeView> tables;
  TensorFormat reply_format;
  bool offsets = false;
  bool key_health = false;
  // Segment tokens. They are empty if the request does not use shared memory.
  std::string input_segment;
  std::string output_segment;
};

absl::StatusOr<RequestHeader> ReadRequestHeader(const Rope& request,
                                                const RequestLimits& limits = {});

// Returns whether the request has an input or output segment, in which case its size does not
// indicate its cost.
bool UsesSharedMemory(const Rope& request);

// `first_keys` is the parsed form of `header.source.key_fields`. The batches do not point into the
// request, but their ids and weights may point into `shared`. Only the message format is validated
// here; the engine validates the contents.
absl::StatusOr<std::vector<Batch>> DecodeBatches(const RequestHeader& header,
                                                 const Keys& first_keys, Allocator& allocator,
                                                 SharedInput* shared = nullptr);

// Like DecodeBatches, but the tables' buffers also view the request's chunks, and share their
// owners. The request's memory therefore stays allocated until the tables are destroyed.
absl::StatusOr<std::vector<Table>> DecodeTables(const RequestHeader& header,
                                                const Keys& first_names, Allocator& allocator,
                                                SharedInput* shared = nullptr);

}  // namespace sparseprep
