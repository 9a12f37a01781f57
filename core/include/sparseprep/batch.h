#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "sparseprep/array.h"
#include "sparseprep/keys.h"

namespace sparseprep {

// The logical type of the ids, independent of how they are stored. Some stage rules depend on it.
enum class IdType { kInt32, kInt64 };

// Jagged id lists for K keys and B samples: TorchRec's KeyedJaggedTensor. The fields may have
// any values; the engine validates them against the rules in docs/stages.md.
struct Batch {
  Keys keys;

  // The id count of each row, in key-major order.
  Array<int32_t> lengths;

  // The ids, in row order. kInt64 ids that fit may be stored in 32 bits, which is faster.
  Integers values;
  IdType id_type = IdType::kInt64;

  // One weight per id.
  std::optional<Array<float>> weights;

  // B. Default: the width of `inverse_indices` if set, else the maximum row count of any key.
  std::optional<int64_t> batch_size;

  // The row count of each key and rank, with shape [K][ranks]. Default: B rows for every key.
  std::optional<Array<int32_t>> strides;
  int64_t ranks = 1;

  // For each key and sample, the index of the sample's row in that key. The shape is [K][B].
  std::optional<Array<int32_t>> inverse_indices;

  // The ascending indices of the keys whose kInt64 ids are the bit patterns of unsigned integers.
  std::vector<int32_t> unsigned_keys;
};

}  // namespace sparseprep
