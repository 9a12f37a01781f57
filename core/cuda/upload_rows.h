#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/cuda/jobs.h"
#include "core/cuda/session.h"

namespace sparseprep::cuda {

// Builds a job's ChunkList. Only physical rows are uploaded; the kernels expand them.
class RowUploader {
 public:
  RowUploader(Session& session, bool with_weights)
      : session_(session), with_weights_(with_weights) {}

  // Adds a chunk that is in host memory, and uploads its source and the arrays that kernels read.
  void AddHostChunk(const RowChunk& chunk, int32_t key);
  // Adds a chunk that already points to device memory.
  void AddDeviceChunk(const RowChunk& chunk, int32_t key);

  ChunkList Finish();

  // The logical row count and id count of the chunks added so far.
  int32_t row_count() const { return first_rows_.back(); }
  int32_t id_count() const { return first_ids_.back(); }
  // Whether any of their ids are uploaded as 64-bit values.
  bool has_wide_ids() const { return has_wide_ids_; }

 private:
  const Source* UploadSource(const Source& source);

  Session& session_;
  const bool with_weights_;
  absl::flat_hash_map<const Source*, const Source*> device_sources_;
  std::vector<RowChunk> chunks_;
  std::vector<int32_t> keys_;
  std::vector<int32_t> first_rows_ = {0};
  std::vector<int32_t> first_ids_ = {0};
  bool has_wide_ids_ = false;
};

// Stages the inverse indices of `chunk`, and returns a copy that points to them on the device. The
// copy's other pointers are null.
RowChunk StageInverseIndices(RowChunk chunk, Session& session);

}  // namespace sparseprep::cuda
