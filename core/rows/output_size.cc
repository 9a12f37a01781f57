#include "core/rows/output_size.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/rows/reverse_indices.h"

namespace sparseprep {
namespace {

constexpr int64_t kMaxOutputMultiple = 4;

// Appends the cause to the error of a result that is too large because of its lengths.
absl::Status ExplainLengths(const absl::Status& status, int64_t shard_count) {
  return {status.code(),
          absl::StrCat(status.message(), ". The lengths are the cause: each of the ", shard_count,
                       " shards has one for every row of its keys. Use partition's placement to "
                       "put keys on fewer shards")};
}

}  // namespace

int64_t GetBytesPerId(const RowMap& map) {
  return (map.id_type == IdType::kInt64 ? 8 : 4) + (map.weighted ? 4 : 0);
}

absl::Status CheckElementCount(int64_t count, const char* tensor_name) {
  if (count <= kMaxElements) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the result would have more than ", kMaxElements, " ", tensor_name,
                   ", the limit for one tensor; send smaller batches"));
}

absl::Status CheckOutputBytes(int64_t bytes, const ExecutionContext& context) {
  if (bytes <= context.max_output_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the result would take ", bytes, " bytes; the limit is ", context.max_output_bytes));
}

int64_t GetMaxIntermediateBytes(int64_t max_output_bytes) {
  return std::clamp<int64_t>(max_output_bytes, 0, INT64_MAX / kMaxOutputMultiple) *
         kMaxOutputMultiple;
}

absl::Status CheckIntermediateBytes(int64_t bytes, const ExecutionContext& context) {
  if (bytes <= GetMaxIntermediateBytes(context.max_output_bytes)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the stages would hold ", bytes, " bytes between them; the limit is ",
                   kMaxOutputMultiple, " times the result's ", context.max_output_bytes));
}

absl::Status CheckInverseIndicesSize(const RowMap& map, const ExecutionContext& context) {
  const int64_t index_count = std::ssize(map.keys) * map.sample_count;
  SP_RETURN_IF_ERROR(CheckElementCount(index_count, "inverse indices"));
  // Like ids, inverse indices count at their full width of 8 bytes.
  return CheckOutputBytes(index_count * 8, context);
}

absl::Status CheckOutputSize(const RowMap& map, std::span<const KeyOutput> key_outputs,
                             const OutputPlan& plan, bool offsets,
                             const ExecutionContext& context) {
  // One key adds far less than 2^63 to any sum, and each sum is checked as it grows.
  Extent total;
  int64_t shard_key_count = 0;
  // The lengths that the result would lack if each key were on one shard.
  int64_t extra_length_count = 0;
  for (const KeyOutput& key_output : key_outputs) {
    total.row_count += key_output.extent.row_count * std::ssize(key_output.shards);
    total.id_count += key_output.extent.id_count;
    extra_length_count += key_output.extent.row_count * (std::ssize(key_output.shards) - 1);
    shard_key_count += std::ssize(key_output.shards);
    if (total.row_count > kMaxElements || total.id_count > kMaxElements) break;
  }
  const int64_t key_count = std::ssize(map.keys);
  const int64_t index_count = map.has_inverse_indices ? key_count * map.sample_count : 0;
  if (absl::Status status = CheckElementCount(total.row_count, "lengths"); !status.ok()) {
    return extra_length_count > 0 ? ExplainLengths(status, std::ssize(plan.shards)) : status;
  }
  SP_RETURN_IF_ERROR(CheckElementCount(total.id_count, "ids"));
  SP_RETURN_IF_ERROR(CheckElementCount(index_count, "inverse indices"));

  // A word is 32 bits.
  int64_t word_count = total.row_count + 2 * index_count;
  if (map.is_variable_batch) word_count += key_count * map.ranks;
  if (map.weighted) word_count += total.id_count;
  if (plan.has_placement) word_count += shard_key_count;
  if (offsets) word_count += total.row_count + std::ssize(plan.shards) + shard_key_count;
  const int64_t words_per_id = map.id_type == IdType::kInt64 ? 2 : 1;
  word_count +=
      total.id_count * words_per_id * (1 + static_cast<int64_t>(plan.per_id_outputs.count()));
  const int64_t bytes = word_count * 4 + GetReverseIndicesBytes(map);
  absl::Status status = CheckOutputBytes(bytes, context);
  if (status.ok()) return status;
  const int64_t other_bytes = bytes - extra_length_count * (offsets ? 8 : 4);
  const bool is_caused_by_lengths = other_bytes <= std::max(context.max_output_bytes, bytes / 2);
  return is_caused_by_lengths ? ExplainLengths(status, std::ssize(plan.shards)) : status;
}

}  // namespace sparseprep
