#include "core/cpu/id_reader.h"

#include <algorithm>

#include "core/simd/bounds.h"
#include "core/simd/hash.h"

namespace sparseprep {

IdReader::IdReader(const Task& task, bool wide_input, Column hashed_ids)
    : plan_(*task.key_output->plan),
      total_id_count_(task.id_count),
      wide_input_(wide_input),
      hashed_ids_(hashed_ids),
      id_reader_(task.start, &Source::ids),
      weight_reader_(task.start, &Source::weights) {}

bool IdReader::Advance() {
  offset_ += count_;
  input_offset_ += input_count_;
  count_ = input_count_ = std::min(kTileSize, total_id_count_ - input_offset_);
  if (count_ == 0) return false;

  if (!hashed_ids_ || plan_.bounds) ids_ = id_reader_.ReadNext(count_, {buffers_[0], wide_input_});
  if (plan_.bounds && !ApplyBounds(*plan_.bounds)) {
    rejected_ = true;
    return false;
  }
  if (hashed_ids_) {
    ids_ = hashed_ids_ + offset_;
    return true;
  }
  for (const HashRule& hash : plan_.hashes) {
    ids_ = HashIds(hash, ids_, count_, buffers_[ids_.address() == buffers_[0] ? 1 : 0]);
  }
  return true;
}

bool IdReader::ApplyBounds(const BoundsRule& bounds) {
  if (AreAllBelow(ids_, count_, bounds.row_count)) return true;
  if (bounds.on_error == Bounds::OnError::kReject) return false;
  const MutableColumn output(buffers_[1], ids_.wide());
  if (bounds.on_error == Bounds::OnError::kZero) {
    out_of_bounds_count_ += ZeroOutOfBounds(bounds, ids_, count_, output);
  } else {
    const int64_t dropped_count = DropOutOfBounds(bounds, ids_, count_, output, dropped_indices_);
    out_of_bounds_count_ += dropped_count;
    count_ -= dropped_count;
  }
  ids_ = output;
  return true;
}

Column IdReader::ReadWeights() {
  if (count_ == input_count_) return weight_reader_.ReadNext(count_, weights_);
  weight_reader_.CopyNext(input_count_, weights_);
  const int64_t dropped_count = input_count_ - count_;
  int32_t* kept = weights_ + dropped_indices_[0];
  for (int64_t i = 0; i < dropped_count; ++i) {
    const int64_t end = i + 1 < dropped_count ? dropped_indices_[i + 1] : input_count_;
    kept = std::copy(weights_ + dropped_indices_[i] + 1, weights_ + end, kept);
  }
  return weights_;
}

void IdReader::SubtractDroppedIds(int32_t* lengths) {
  for (int64_t i = 0; i < input_count_ - count_; ++i) {
    while (visited_id_count_ <= input_offset_ + dropped_indices_[i]) {
      visited_id_count_ += lengths[visited_row_count_++];
    }
    --lengths[visited_row_count_ - 1];
  }
}

}  // namespace sparseprep
