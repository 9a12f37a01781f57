// Rows are first grouped by a hash of their ends, and each is compared with the first of its group.
// So a long row is read once if it is a duplicate, and hardly at all otherwise. Only the rows that
// fail the comparison are hashed in full.
#include "core/cpu/unique_rows.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "core/cpu/encode_ids.h"
#include "core/cpu/parallel_ranges.h"
#include "core/rows/gather.h"
#include "core/simd/fingerprint.h"

namespace sparseprep {
namespace {

// Like DictionaryEncode, but the threads share a large input.
int32_t EncodeCodes(Column codes, int32_t count, int32_t* indices, int32_t* first_indices,
                    const ExecutionContext& context) {
  const IdEncoding encoding = EncodeIds(codes, count, indices, first_indices, context);
  if (encoding.code_maps.empty()) return encoding.distinct_count;
  ParallelRanges(count, count, context).Run([&](size_t, int64_t begin, int64_t end) {
    for (begin = std::max(begin, encoding.range_size); begin < end;) {
      const int64_t range = begin / encoding.range_size;
      const int64_t range_end = std::min(end, (range + 1) * encoding.range_size);
      Gather(encoding.code_maps[range - 1].data(), std::span(indices + begin, indices + range_end),
             indices + begin);
      begin = range_end;
    }
  });
  return encoding.distinct_count;
}

// Dictionary-encodes the physical rows of one chunk.
class RowEncoder {
 public:
  RowEncoder(const RowChunk& chunk, bool weighted, const ExecutionContext& context)
      : chunk_(chunk),
        weighted_(weighted),
        context_(context),
        row_count_(chunk.physical_row_count) {}

  // Has the outputs of DictionaryEncode.
  int32_t EncodeRows(int32_t* indices, int32_t* first_rows) const {
    if (chunk_.uniform_length == 1 && !weighted_ && chunk_.packed) {
      return EncodeCodes(chunk_.source->ids + chunk_.first_id, row_count_, indices, first_rows,
                         context_);
    }
    const Buffer<uint64_t> code_buffer(context_.allocator, row_count_);
    uint64_t* const codes = code_buffer.data();
    ParallelRanges(row_count_, kDedupCostPerRow * row_count_, context_)
        .Run([&](size_t, int32_t begin, int32_t end) {
          FingerprintRowEnds(chunk_, weighted_, begin, end, codes);
        });
    const int32_t class_count =
        EncodeCodes({codes, /*wide=*/true}, row_count_, indices, first_rows, context_);
    if (class_count == row_count_) return class_count;

    Array<int32_t> mismatched =
        FindMismatches({.classes = indices, .first_items = first_rows}, row_count_);
    if (mismatched.empty()) return class_count;
    AssignNewClasses(std::move(mismatched), class_count, indices, codes);
    // The new classes are not in order of first occurrence, so the class indices are encoded.
    auto* const unordered_classes = reinterpret_cast<int32_t*>(codes);
    std::copy_n(indices, row_count_, unordered_classes);
    return EncodeCodes(unordered_classes, row_count_, indices, first_rows, context_);
  }

  // Returns the rows of those of `count` items that differ from the first of their class, in order.
  Array<int32_t> FindMismatches(CandidateClasses candidates, int32_t count) const {
    Buffer<int32_t> rows(context_.allocator, count);
    const ParallelRanges ranges = SplitItems(count);
    std::vector<int32_t> mismatch_counts(ranges.size());
    ranges.Run([&](size_t range, int32_t begin, int32_t end) {
      mismatch_counts[range] =
          FindMismatchedRows(chunk_, weighted_, candidates, begin, end, rows.data() + begin);
    });
    size_t mismatch_count = 0;
    for (size_t range = 0; range < ranges.size(); ++range) {
      for (const int32_t row :
           rows.span().subspan(ranges.GetBegin(range), mismatch_counts[range])) {
        rows[mismatch_count++] = row;
      }
    }
    return std::move(rows).Finish().Slice(0, mismatch_count);
  }

 private:
  // Divides a pass that reads `count` whole rows.
  ParallelRanges SplitItems(int32_t count) const {
    const int64_t mean_length = chunk_.physical_id_count / std::max(row_count_, 1);
    return {count, count * (mean_length + kDedupCostPerRow), context_};
  }

  // Groups the `pending` rows into classes with indices from `class_count`. They can equal only
  // each other. Every iteration resolves the first row of each class, and nearly always all rows.
  void AssignNewClasses(Array<int32_t> pending, int32_t class_count, int32_t* row_classes,
                        uint64_t* codes) const {
    const Buffer<int32_t> classes(context_.allocator, pending.size());
    const Buffer<int32_t> first_items(context_.allocator, pending.size());
    while (!pending.empty()) {
      const auto count = static_cast<int32_t>(pending.size());
      SplitItems(count).Run([&](size_t, int32_t begin, int32_t end) {
        FingerprintRows(chunk_, weighted_, pending.span().subspan(begin, end - begin),
                        codes + begin);
      });
      const int32_t new_class_count =
          EncodeCodes({codes, /*wide=*/true}, count, classes.data(), first_items.data(), context_);
      for (int32_t i = 0; i < count; ++i) row_classes[pending[i]] = class_count + classes[i];
      class_count += new_class_count;
      pending = FindMismatches(
          {.rows = pending.data(), .classes = classes.data(), .first_items = first_items.data()},
          count);
    }
  }

  const RowChunk& chunk_;
  const bool weighted_;
  const ExecutionContext& context_;
  const int32_t row_count_;
};

}  // namespace

void SampleEquivalenceClasses::AssignFromFirstEqual(const int32_t* first_equal) {
  for (int32_t sample = 0; sample < std::ssize(classes_); ++sample) {
    classes_[sample] = class_count_;
    classes_[sample] = classes_[first_equal[sample]];
    first_samples_[class_count_] = sample;
    class_count_ += first_equal[sample] == sample;
  }
}

void SampleEquivalenceClasses::RefineByRows(const RowChunk& chunk, bool weighted) {
  const auto sample_count = static_cast<int32_t>(classes_.size());
  const RowEncoder encoder(chunk, weighted, context_);
  const bool is_first_key = !std::exchange(is_refined_, true);
  if (is_first_key && !chunk.expanded) {
    class_count_ = encoder.EncodeRows(classes_.data(), first_samples_.data());
    return;
  }
  if (!is_first_key && class_count_ == sample_count) return;
  // Keys are grouped because they change together, so most keys split no class.
  const CandidateClasses current{.classes = classes_.data(), .first_items = first_samples_.data()};
  if (!chunk.expanded && encoder.FindMismatches(current, sample_count).empty()) return;

  const Buffer<int32_t> row_dictionary_indices(context_.allocator, chunk.physical_row_count);
  const int32_t distinct_row_count =
      encoder.EncodeRows(row_dictionary_indices.data(),
                         Buffer<int32_t>(context_.allocator, chunk.physical_row_count).data());
  if (distinct_row_count == 1) {
    // All rows are equal, as in a broadcast, so no class is split.
    if (!is_first_key) return;
    std::ranges::fill(classes_, 0);
    class_count_ = std::min(sample_count, 1);
    std::fill_n(first_samples_.data(), class_count_, 0);
    return;
  }

  const Buffer<uint64_t> pairs(context_.allocator, sample_count);
  std::atomic<bool> splits_class = is_first_key;
  ParallelRanges(sample_count, sample_count, context_).Run([&](size_t, int32_t begin, int32_t end) {
    const auto get_row_index = [&](int32_t sample) {
      return row_dictionary_indices[chunk.GetPhysicalRow(sample)];
    };
    bool is_split = splits_class;
    for (int32_t sample = begin; sample < end; ++sample) {
      const int32_t previous_class = is_first_key ? 0 : classes_[sample];
      const int32_t row_index = get_row_index(sample);
      pairs[sample] = uint64_t{static_cast<uint32_t>(previous_class)} << 32 | row_index;
      is_split = is_split || row_index != get_row_index(first_samples_[previous_class]);
    }
    if (is_split) splits_class = true;
  });
  if (!splits_class) return;
  class_count_ = EncodeCodes({pairs.data(), /*wide=*/true}, sample_count, classes_.data(),
                             first_samples_.data(), context_);
}

}  // namespace sparseprep
