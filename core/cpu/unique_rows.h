#pragma once

#include <cstdint>
#include <span>

#include "core/base/execution_context.h"
#include "core/rows/row_map.h"
#include "sparseprep/allocator.h"

namespace sparseprep {

// Job sizes are in ids, and hashing and looking up a row costs about as much as four ids.
inline constexpr int64_t kDedupCostPerRow = 4;

// Groups samples that have equal rows into equivalence classes, indexed in order of first
// occurrence.
//
// The result is exact: a hash only finds candidates, whose rows are then compared bitwise. The
// hashes have a random per-process seed, so a client cannot construct colliding ids. Time is linear
// in the physical id count and the sample count, however often a row repeats. The threads share a
// large key.
class SampleEquivalenceClasses {
 public:
  // `classes` receives each sample's class.
  SampleEquivalenceClasses(std::span<int32_t> classes, const ExecutionContext& context)
      : classes_(classes), context_(context), first_samples_(context.allocator, classes.size()) {}

  // Splits the classes so that the samples of a class also have equal rows in `chunk`. The chunk
  // must have one logical row per sample, and row offsets or a uniform row length.
  void RefineByRows(const RowChunk& chunk, bool weighted);

  // Sets the classes from `first_equal`, which contains the first sample that equals each sample.
  void AssignFromFirstEqual(const int32_t* first_equal);

  // The first sample of each class.
  std::span<const int32_t> first_samples() const {
    return first_samples_.span().first(class_count_);
  }

 private:
  std::span<int32_t> classes_;
  const ExecutionContext& context_;
  Buffer<int32_t> first_samples_;
  int32_t class_count_ = 0;
  bool is_refined_ = false;
};

}  // namespace sparseprep
