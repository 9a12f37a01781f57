#include "core/rows/validate.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/rows/key_checks.h"
#include "core/rows/key_orders.h"
#include "core/rows/variable_batch.h"
#include "core/simd/rows.h"

namespace sparseprep {
namespace {

const char* GetIdTypeName(IdType type) { return type == IdType::kInt32 ? "int32" : "int64"; }

// Validates one batch and builds its chunks. The caller prepends "batch N" to each error message.
class BatchValidator {
 public:
  BatchValidator(const Batch& batch, const Source& source)
      : batch_(batch), source_(source), key_count_(std::ssize(batch.keys)) {}

  // Checks everything that needs no pass over the rows.
  absl::Status CheckShape() {
    SP_RETURN_IF_ERROR(CheckTensors());
    SP_RETURN_IF_ERROR(CheckUnsignedKeys());
    SP_RETURN_IF_ERROR(CheckStrides());
    SP_ASSIGN_OR_RETURN(sample_count_, ResolveBatchSize());
    const int64_t row_count = batch_.strides ? stride_sum_ : key_count_ * sample_count_;
    if (std::ssize(batch_.lengths) != row_count) {
      return MakeInvalidArgumentError(
          ": has ", batch_.lengths.size(), " lengths; expected ", row_count,
          batch_.strides ? ", the sum of its strides"
                         : absl::StrCat(" for ", key_count_, " keys of ", sample_count_, " rows"));
    }
    if (batch_.inverse_indices &&
        std::ssize(*batch_.inverse_indices) != key_count_ * sample_count_) {
      return MakeInvalidArgumentError(": has ", batch_.inverse_indices->size(),
                                      " inverse indices; expected ", key_count_ * sample_count_,
                                      " for ", key_count_, " keys of ", sample_count_, " samples");
    }
    return absl::OkStatus();
  }

  // Checks the lengths, and writes each key's chunk to `get_chunk(key)`.
  template <class GetChunk>
  absl::Status BuildChunks(GetChunk get_chunk) const {
    const int32_t* lengths = batch_.lengths.data();
    const int32_t* inverse = batch_.inverse_indices ? batch_.inverse_indices->data() : nullptr;
    int64_t id_count = 0;
    for (int64_t key = 0; key < key_count_; ++key) {
      const auto row_count =
          static_cast<int32_t>(batch_.strides ? GetKeyRowCount(key) : sample_count_);
      const LengthSummary summary = SummarizeLengths(lengths, row_count);
      if (summary.min < 0) return MakeNegativeLengthError(key, lengths);
      // If these casts truncate, the id count check below fails and the chunks are never used.
      get_chunk(key) = {.source = &source_,
                        .lengths = lengths,
                        .inverse = inverse,
                        .logical_id_count = summary.sum,
                        .physical_id_count = static_cast<int32_t>(summary.sum),
                        .first_id = static_cast<int32_t>(id_count),
                        .physical_row_count = row_count,
                        .sample_count = static_cast<int32_t>(sample_count_),
                        .uniform_length = summary.GetUniformLength(),
                        .packed = true};
      id_count += summary.sum;
      lengths += row_count;
      if (inverse != nullptr) inverse += sample_count_;
    }
    if (id_count != source_.id_count) {
      return MakeInvalidArgumentError(": its lengths add up to ", id_count, ", but it has ",
                                      source_.id_count, " ids");
    }
    return absl::OkStatus();
  }

  int64_t sample_count() const { return sample_count_; }

 private:
  absl::Status CheckTensors() const {
    if (std::max(source_.id_count, std::ssize(batch_.lengths)) > kMaxElements) {
      return absl::ResourceExhaustedError(
          absl::StrCat(": has ", batch_.lengths.size(), " rows and ", source_.id_count,
                       " ids; the limit for each is ", kMaxElements));
    }
    if (batch_.id_type == IdType::kInt32 && source_.ids.wide()) {
      return MakeInvalidArgumentError(
          ": its id type is int32, but its values are stored in 64 bits");
    }
    if (batch_.weights && std::ssize(*batch_.weights) != source_.id_count) {
      return MakeInvalidArgumentError(": has ", batch_.weights->size(), " weights; expected ",
                                      source_.id_count, ", one per id");
    }
    return absl::OkStatus();
  }

  absl::Status CheckUnsignedKeys() const {
    int32_t previous = -1;
    for (const int32_t key : batch_.unsigned_keys) {
      if (batch_.id_type == IdType::kInt32) {
        return MakeInvalidArgumentError(": has unsigned_keys, but its ids are int32");
      }
      if (key <= previous || key >= key_count_) {
        return MakeInvalidArgumentError(": unsigned_keys has ", key,
                                        "; expected ascending indices below ", key_count_);
      }
      previous = key;
    }
    return absl::OkStatus();
  }

  absl::Status CheckStrides() {
    if (!batch_.strides) return absl::OkStatus();
    if (batch_.ranks < 1 || batch_.ranks > kMaxElements) {
      return MakeInvalidArgumentError(": ranks is ", batch_.ranks, "; expected 1 to ",
                                      kMaxElements);
    }
    const Array<int32_t>& strides = *batch_.strides;
    if (std::ssize(strides) != key_count_ * batch_.ranks) {
      return MakeInvalidArgumentError(": has ", strides.size(), " strides; expected ",
                                      key_count_ * batch_.ranks, " for ", key_count_, " keys and ",
                                      batch_.ranks, batch_.ranks == 1 ? " rank" : " ranks");
    }
    for (size_t i = 0; i < strides.size(); ++i) {
      if (strides[i] < 0) {
        return MakeLocatedError(", ", KeyLabel{batch_.keys[i / batch_.ranks]}, ": stride ",
                                strides[i], " is negative");
      }
      stride_sum_ += strides[i];
    }
    return absl::OkStatus();
  }

  int64_t GetKeyRowCount(int64_t key) const {
    const int32_t* key_strides = batch_.strides->data() + key * batch_.ranks;
    return std::accumulate(key_strides, key_strides + batch_.ranks, int64_t{0});
  }

  absl::StatusOr<int64_t> ResolveBatchSize() const {
    if (const std::optional<int64_t> batch_size = batch_.batch_size) {
      if (*batch_size >= 0 && *batch_size <= kMaxElements) return *batch_size;
      return MakeInvalidArgumentError(": batch_size is ", *batch_size, "; expected 0 to ",
                                      kMaxElements);
    }
    if (key_count_ == 0) return 0;
    if (batch_.inverse_indices) {
      return ComputeSizePerKey(*batch_.inverse_indices, "inverse indices");
    }
    if (!batch_.strides) return ComputeSizePerKey(batch_.lengths, "lengths");
    int64_t max_row_count = 0;
    for (int64_t key = 0; key < key_count_; ++key) {
      max_row_count = std::max(max_row_count, GetKeyRowCount(key));
    }
    return max_row_count;
  }

  absl::StatusOr<int64_t> ComputeSizePerKey(const Array<int32_t>& tensor,
                                            const char* tensor_name) const {
    const int64_t size = std::ssize(tensor);
    if (size % key_count_ == 0 && size / key_count_ <= kMaxElements) return size / key_count_;
    return MakeInvalidArgumentError(": has ", size, " ", tensor_name,
                                    "; expected the same number for each of its ", key_count_,
                                    " keys");
  }

  [[gnu::cold]] absl::Status MakeNegativeLengthError(int64_t key, const int32_t* lengths) const {
    int64_t row = 0;
    while (lengths[row] >= 0) ++row;
    return MakeLocatedError(", ", KeyLabel{batch_.keys[key]}, ", ", RowLabel{row}, ": length ",
                            lengths[row], " is negative");
  }

  const Batch& batch_;
  const Source& source_;
  const int64_t key_count_;
  int64_t stride_sum_ = 0;
  int64_t sample_count_ = 0;
};

// `is_unsigned` is indexed by [key][batch], and is empty until a batch has an unsigned key.
absl::Status AddBatch(const Batch& batch, const Source& source, KeyOrderMatcher& matcher,
                      RowMap& map, std::vector<bool>& is_unsigned) {
  if (batch.id_type != map.id_type) {
    return MakeInvalidArgumentError(": its ids are ", GetIdTypeName(batch.id_type),
                                    ", but the first batch's are ", GetIdTypeName(map.id_type));
  }
  if (batch.weights.has_value() != map.weighted) {
    return MakeInvalidArgumentError(map.weighted ? ": has no weights, but the first batch has"
                                                 : ": has weights, but the first batch has none");
  }
  SP_ASSIGN_OR_RETURN(const KeyOrder order, matcher.MatchKeys(batch.keys));

  BatchValidator validator(batch, source);
  SP_RETURN_IF_ERROR(validator.CheckShape());
  SP_RETURN_IF_ERROR(validator.BuildChunks([&](int64_t key) -> RowChunk& {
    return map.rows[order.key_indices[key]].chunks[source.batch];
  }));
  for (const int32_t batch_key : batch.unsigned_keys) {
    const size_t key = order.key_indices[batch_key];
    const size_t batch_count = map.rows[key].chunks.size();
    is_unsigned.resize(map.keys.size() * batch_count);
    is_unsigned[key * batch_count + source.batch] = map.rows[key].is_unsigned = true;
  }
  map.sample_count += validator.sample_count();
  map.wide |= source.ids.wide();
  map.is_variable_batch |= batch.strides || batch.inverse_indices;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RowMap> ValidateBatches(std::span<const Batch> batches, const KeyIndex& index,
                                       bool defer_inverse_check, Allocator& allocator) {
  const Batch& first = batches.front();
  // This check precedes the allocation of the chunks, so that the request's size bounds theirs.
  for (int64_t i = 1; i < std::ssize(batches); ++i) {
    if (batches[i].keys.size() < index.keys().size()) {
      return PrependLocation(KeyOrderMatcher(index.keys()).MatchKeys(batches[i].keys).status(),
                             BatchLabel{i});
    }
  }
  if (first.keys != index.keys()) {
    return MakeLocatedError(BatchLabel{0},
                            ": its keys are not those that the plan was compiled for");
  }

  RowMap map{.keys = first.keys,
             .request_keys = first.keys,
             .id_type = first.id_type,
             .weighted = first.weights.has_value()};
  const size_t chunks_per_key = batches.size() + 1;
  const std::span<RowChunk> chunks =
      map.AllocateOwned<RowChunk>(allocator, map.keys.size() * chunks_per_key);
  map.rows.reserve(map.keys.size());
  for (size_t key = 0; key < map.keys.size(); ++key) {
    const std::span<RowChunk> key_chunks = chunks.subspan(key * chunks_per_key, batches.size());
    map.rows.push_back({.chunks = key_chunks, .input_chunks = key_chunks});
  }

  const std::span<Source> sources = map.AllocateOwned<Source>(allocator, batches.size());
  KeyOrderMatcher matcher(first.keys);
  std::vector<bool> is_unsigned;
  for (size_t i = 0; i < batches.size(); ++i) {
    sources[i] = MakeSource(batches[i], i);
    const absl::Status status = AddBatch(batches[i], sources[i], matcher, map, is_unsigned);
    if (!status.ok()) return PrependLocation(status, BatchLabel{sources[i].batch});
  }

  if (!is_unsigned.empty()) SP_RETURN_IF_ERROR(ResolveMixedSigns(map, is_unsigned));
  if (!defer_inverse_check || batches.size() == 1) SP_RETURN_IF_ERROR(CheckInverseIndices(map));

  if (batches.size() == 1) {
    map.unmodified_input = &first;
    map.has_inverse_indices = first.inverse_indices.has_value();
    map.inverse_indices = first.inverse_indices;
    map.strides = first.strides;
    if (first.strides) map.ranks = first.ranks;
  }
  return map;
}

}  // namespace sparseprep
