#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/codec/key_lists.h"
#include "service/codec/limits.h"
#include "service/codec/wire/rope.h"
#include "sparseprep/allocator.h"
#include "sparseprep/table.h"

namespace sparseprep {

class SharedInput;

// Decodes the Table messages of one request. It validates the message format, and the engine
// validates the arrays. A buffer views the message or the segment, unless it spans several chunks
// of the message's rope.
class TableDecoder {
 public:
  // If `shared` is null, buffers in shared memory are rejected.
  TableDecoder(const RequestLimits& limits, Allocator& allocator, SharedInput* shared)
      : max_part_count_(limits.max_table_parts),
        allocator_(allocator),
        shared_(shared),
        name_lists_(limits, kTableLabels) {}

  // Caches `names` as the parsed form of `key_fields`.
  void CacheNames(const std::string& key_fields, const Keys& names) {
    name_lists_.Insert(key_fields, names);
  }

  // Decodes the request's table `table_index`, which errors name.
  absl::StatusOr<Table> Decode(RopeView message, int64_t table_index);

 private:
  // Reads every field but the columns, which it only counts.
  absl::StatusOr<Table> ReadHeader(RopeView message, bool& has_row_count);
  absl::Status ReadColumn(RopeView message, std::vector<ColumnChunk>& chunks);
  // `depth` is 1 for a column's chunk.
  absl::Status MergeChunk(RopeView message, int depth, ColumnChunk& chunk);
  absl::StatusOr<Array<char>> ReadBuffer(RopeView message, int chunk_depth);
  absl::Status CountPart();

  const int64_t max_part_count_;
  Allocator& allocator_;
  SharedInput* shared_;
  KeyListCache name_lists_;
  int64_t part_count_ = 0;
};

}  // namespace sparseprep
