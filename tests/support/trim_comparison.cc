#include "tests/support/trim_comparison.h"

#include <string>

#include "core/base/status.h"
#include "service/codec/reply.h"
#include "service/codec/table/trim.h"
#include "tests/support/compare.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

// Returns the serialized reply, which has every field of the result.
absl::StatusOr<std::string> RunAndEncode(const Request& request) {
  // The limit keeps a run short even if a few bytes declare billions of rows.
  static const Engine engine({.threads = 1, .max_output_bytes = 16 << 20});
  SP_ASSIGN_OR_RETURN(const Result result, CompileAndRun(engine, request, {.key_health = true}));
  SP_ASSIGN_OR_RETURN(const Rope reply, EncodeReply(result, {}, {}, engine.allocator()));
  return Flatten(reply);
}

absl::StatusOr<std::string> TrimAndRun(Request request) {
  StrictAllocator allocator;
  for (Table& table : request.tables) {
    SP_ASSIGN_OR_RETURN(table, TrimTable(table, allocator));
  }
  return RunAndEncode(request);
}

}  // namespace

TrimComparison CompareWithTrimmed(const Request& request) {
  const absl::StatusOr<std::string> original = RunAndEncode(request);
  const absl::StatusOr<std::string> trimmed = TrimAndRun(request);
  return {.original_status = original.status(),
          .trimmed_status = trimmed.status(),
          .results_differ = original.ok() && trimmed.ok() && *original != *trimmed};
}

}  // namespace sparseprep::test
