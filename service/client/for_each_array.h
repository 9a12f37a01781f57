#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <variant>

#include "service/codec/request_encoder.h"
#include "sparseprep/batch.h"
#include "sparseprep/result.h"
#include "sparseprep/table.h"

namespace sparseprep {

// Calls `visit` on each array that `batch` has.
template <class MaybeConstBatch, class Visitor>
void ForEachArray(MaybeConstBatch& batch, Visitor visit) {
  visit(batch.lengths);
  std::visit(visit, batch.values);
  if (batch.weights) visit(*batch.weights);
  if (batch.strides) visit(*batch.strides);
  if (batch.inverse_indices) visit(*batch.inverse_indices);
}

// Calls `visit` on each array that `result` has.
template <class Visitor>
void ForEachArray(Result& result, Visitor visit) {
  ForEachArray(result.batch, visit);
  for (Shard& shard : result.shards) {
    if (shard.keys) visit(*shard.keys);
  }
  for (const PerIdOutput& output : kPerIdOutputs) {
    if (auto& tensor = result.*output.tensor) std::visit(visit, *tensor);
  }
  if (result.offsets) visit(*result.offsets);
  if (result.ids_per_key) visit(*result.ids_per_key);
  if (result.reverse_indices) std::visit(visit, *result.reverse_indices);
  if (result.original_lengths) visit(*result.original_lengths);
}

// Calls `visit` on each buffer of `chunk`, of its children and of its dictionary.
template <class Visitor>
void ForEachBuffer(const ColumnChunk& chunk, Visitor visit) {
  for (const Array<char>& buffer : chunk.buffers) visit(buffer);
  for (const ColumnChunk& child : chunk.children) ForEachBuffer(child, visit);
  if (chunk.dictionary) ForEachBuffer(*chunk.dictionary, visit);
}

// Returns the size of all buffers in `tables`.
inline int64_t CountBufferBytes(std::span<const Table> tables) {
  int64_t bytes = 0;
  for (const Table& table : tables) {
    for (const ColumnChunk& chunk : std::views::join(table.columns)) {
      ForEachBuffer(chunk, [&](const Array<char>& buffer) { bytes += std::ssize(buffer); });
    }
  }
  return bytes;
}

// Returns the size of all arrays in `request`. A batch's have `get_width(array)` bytes per element.
template <class GetWidth>
int64_t CountBytes(const RequestParts& request, GetWidth get_width) {
  size_t bytes = 0;
  for (const Batch& batch : request.batches) {
    ForEachArray(batch, [&](const auto& array) { bytes += array.size() * get_width(array); });
  }
  return static_cast<int64_t>(bytes) + CountBufferBytes(request.tables);
}

// Returns the size of all arrays in `request`, as they are stored in memory.
inline int64_t CountStoredBytes(const RequestParts& request) {
  return CountBytes(request, []<class T>(const Array<T>&) { return sizeof(T); });
}

}  // namespace sparseprep
