#pragma once

#include <cstdint>
#include <span>

#include "core/cpu/tasks.h"
#include "core/simd/copy.h"
#include "core/simd/tile.h"

namespace sparseprep {

// Reads a task's ids a tile at a time, and applies its key's `bounds` and hashes to them. This
// fuses every id stage with the row map and with the pass that writes the result.
//
//   IdReader reader(task, wide_input);
//   while (reader.Advance()) Use(reader.ids(), reader.count());
//   if (reader.rejected()) ...
class IdReader {
 public:
  // `wide_input` is true if any source stores its ids in 64 bits.
  // If set, `hashed_ids` has the task's ids after its hashes, from an earlier pass.
  IdReader(const Task& task, bool wide_input, Column hashed_ids = {});

  // Reads the next tile. Returns false after the last tile, or if `bounds` rejects an id.
  bool Advance();

  Column ids() const { return ids_; }
  int64_t count() const { return count_; }
  // The total number of ids in the preceding tiles.
  int64_t offset() const { return offset_; }

  // Returns the tile's weights. Call it once for every tile, or never.
  Column ReadWeights();

  // Subtracts the ids dropped from this tile from `lengths`, the lengths of the task's rows. Call
  // it once for every tile, or never.
  void SubtractDroppedIds(int32_t* lengths);

  bool rejected() const { return rejected_; }
  // The number of out-of-bounds ids dropped or zeroed so far.
  int64_t out_of_bounds_count() const { return out_of_bounds_count_; }

 private:
  bool ApplyBounds(const BoundsRule& bounds);

  const KeyPlan& plan_;
  const int64_t total_id_count_;
  const bool wide_input_;
  const Column hashed_ids_;
  RowReader id_reader_;
  RowReader weight_reader_;

  Column ids_;
  int64_t count_ = 0;
  int64_t offset_ = 0;
  // `count_` and `offset_`, including the dropped ids.
  int64_t input_count_ = 0;
  int64_t input_offset_ = 0;
  bool rejected_ = false;
  int64_t out_of_bounds_count_ = 0;

  // The number of rows that SubtractDroppedIds has reached, and their original id count.
  int64_t visited_row_count_ = 0;
  int64_t visited_id_count_ = 0;

  // Double buffering: each id stage writes to the buffer that does not contain its input.
  alignas(64) int64_t buffers_[2][kTileSize];
  alignas(64) int32_t weights_[kTileSize];
  // The indices, within the tile, of the dropped ids.
  uint16_t dropped_indices_[kTileSize];
};

}  // namespace sparseprep
