// Row stages do not copy ids. They edit a row map, which records where the ids of each output row
// are stored in the request. MaterializeResult then reads the map and copies every id once.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/ir/row_chunk.h"
#include "sparseprep/allocator.h"
#include "sparseprep/batch.h"
#include "sparseprep/result.h"

namespace sparseprep {

Source MakeSource(const Batch& batch, size_t batch_index);

// The rows of one key.
struct KeyRows {
  // One chunk per batch, or several per table, until a stage rewrites the rows.
  std::span<RowChunk> chunks;

  // For error messages: the request's chunks, and for each current physical row the index of its
  // input row, counted across `input_chunks`. The indices are null if the mapping is the identity.
  std::span<const RowChunk> input_chunks;
  const int32_t* input_row_indices = nullptr;

  // Whether modulo rules read the stored ids as unsigned.
  bool is_unsigned = false;
  // The counts so far. MaterializeResult sets `ids`.
  KeyHealth health;
};

// What `unique` records for MaterializeResult. Defined in core/rows/reverse_indices.h.
struct UniqueIds;

// A lazy view of a batch. ValidateBatches and ExtractRows check the request as they build it, so
// readers need not check it again. It points into the request, which must outlive it.
struct RowMap {
  Keys keys;
  // For error messages: the name of each key in the request, before `select` renames it.
  Keys request_keys;
  // One entry per key.
  std::vector<KeyRows> rows;
  int64_t sample_count = 0;

  IdType id_type = IdType::kInt64;
  bool weighted = false;
  // Whether any source stores its ids in 64 bits.
  bool wide = false;

  // Whether the result has strides, that is, a row count that varies by key.
  bool is_variable_batch = false;
  // Whether the result also has inverse indices.
  bool has_inverse_indices = false;
  // The strides and inverse indices, while they are up to date. If unset, they are computed from
  // the chunks.
  std::optional<Array<int32_t>> strides;
  int64_t ranks = 1;
  std::optional<Array<int32_t>> inverse_indices;

  // The input batch whose lengths, ids and weights equal the map's, or null.
  const Batch* unmodified_input = nullptr;

  // The totals, which include keys that `select` has removed.
  Health health;
  // Set by `unique`.
  std::shared_ptr<const UniqueIds> unique_ids;

  void CountDroppedIds(size_t key, int64_t count) {
    health.ids_dropped += count;
    rows[key].health.ids_dropped += count;
  }
  void CountTruncatedIds(size_t key, int64_t count) {
    health.ids_truncated += count;
    rows[key].health.ids_truncated += count;
  }

  // Returns `count` uninitialised elements that live as long as the map.
  template <class T>
  std::span<T> AllocateOwned(Allocator& allocator, int64_t count) {
    const std::shared_ptr<void> buffer = allocator.Allocate(count * sizeof(T));
    RetainMemory(buffer, count * sizeof(T));
    return {static_cast<T*>(buffer.get()), static_cast<size_t>(count)};
  }
  // Keeps `owner` alive as long as the map, and adds `bytes` to `memory_bytes`.
  void RetainMemory(std::shared_ptr<const void> owner, int64_t bytes) {
    memory.push_back(std::move(owner));
    memory_bytes += bytes;
  }
  std::vector<std::shared_ptr<const void>> memory;
  int64_t memory_bytes = 0;
};

// Each chunk's logical id count is capped at kMaxElements + 1, so sums of extents cannot overflow.
Extent ComputeLogicalExtent(std::span<const RowChunk> chunks);
Extent ComputePhysicalExtent(std::span<const RowChunk> chunks);

// Returns copies of `chunks` whose logical rows are their physical rows.
std::vector<RowChunk> CopyUnexpandedChunks(std::span<const RowChunk> chunks);

// Checks that every chunk has inverse indices, one row per sample, or a single row for all samples.
// The error names the batch and the key.
absl::Status CheckSamplesHaveRows(const RowMap& map);

// Gives `chunk` one logical row per sample. CheckSamplesHaveRows must have succeeded.
void ExpandChunk(RowChunk& chunk);

// Sets `chunk.starts` if it is null. `buffer` must have one element per physical row.
void ComputeRowOffsets(RowChunk& chunk, int32_t* buffer);

// Sets `starts` in every expanded chunk that needs them for random access to its rows.
void ComputeExpandedRowOffsets(RowMap& map, Allocator& allocator);

}  // namespace sparseprep
