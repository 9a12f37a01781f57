#include "core/cuda/upload_rows.h"

#include <algorithm>

namespace sparseprep::cuda {

RowChunk StageInverseIndices(RowChunk chunk, Session& session) {
  const bool needs_inverse = chunk.expanded && chunk.inverse != nullptr;
  chunk.inverse = needs_inverse ? session.Stage(chunk.inverse, chunk.sample_count) : nullptr;
  chunk.source = nullptr;
  chunk.lengths = chunk.starts = nullptr;
  return chunk;
}

void RowUploader::AddHostChunk(const RowChunk& chunk, int32_t key) {
  if (chunk.logical_row_count() == 0) return;
  RowChunk copy = StageInverseIndices(chunk, session_);
  if (chunk.logical_id_count > 0) copy.source = UploadSource(*chunk.source);
  if (chunk.uniform_length == RowChunk::kRagged) {
    copy.lengths = session_.Stage(chunk.lengths, chunk.physical_row_count);
  }
  if (!chunk.is_contiguous() && chunk.starts != nullptr) {
    copy.starts = session_.Stage(chunk.starts, chunk.physical_row_count);
  }
  AddDeviceChunk(copy, key);
}

void RowUploader::AddDeviceChunk(const RowChunk& chunk, int32_t key) {
  // The result size limits do not bound the input of `dedup`, so the totals can overflow.
  CheckDeviceCount(int64_t{row_count()} + chunk.logical_row_count(), "row count");
  CheckDeviceCount(id_count() + chunk.logical_id_count, "id count");
  chunks_.push_back(chunk);
  keys_.push_back(key);
  first_rows_.push_back(row_count() + chunk.logical_row_count());
  first_ids_.push_back(static_cast<int32_t>(id_count() + chunk.logical_id_count));
}

const Source* RowUploader::UploadSource(const Source& source) {
  const Source*& device_source = device_sources_[&source];
  if (device_source != nullptr) return device_source;
  Source copy{.ids = session_.UploadColumn(source.ids, source.id_count),
              .id_count = source.id_count};
  if (with_weights_) copy.weights = session_.UploadColumn(source.weights, source.id_count);
  has_wide_ids_ |= copy.ids.wide();
  return device_source = session_.Stage(&copy);
}

ChunkList RowUploader::Finish() {
  return {
      .chunks = session_.Stage(chunks_),
      .keys = session_.Stage(keys_),
      .first_rows = session_.Stage(first_rows_),
      .first_ids = session_.Stage(first_ids_),
      .chunk_count = static_cast<int32_t>(chunks_.size()),
      .row_count = row_count(),
      .id_count = id_count(),
      .all_contiguous = std::ranges::all_of(chunks_, &RowChunk::is_contiguous),
      .all_uniform = !std::ranges::contains(chunks_, RowChunk::kRagged, &RowChunk::uniform_length)};
}

}  // namespace sparseprep::cuda
