#include "core/rows/reverse_indices.h"

#include <algorithm>
#include <utility>

#include "core/base/thread_pool.h"

namespace sparseprep {
namespace {

template <class Index>
void WriteSegment(const UniqueIds::Segment& segment, Column permutation, Index* output) {
  // `get_index` takes a code to which the segment's code map has been applied.
  const auto write = [&, code_map = segment.code_map](const auto get_index) {
    if (code_map == nullptr) {
      std::ranges::transform(segment.codes, output, get_index);
    } else {
      std::ranges::transform(segment.codes, output,
                             [=](int32_t code) { return get_index(code_map[code]); });
    }
  };
  if (!permutation) {
    const auto base_index = static_cast<int32_t>(segment.base_index);
    return write([=](int32_t code) { return base_index + code; });
  }
  (permutation + segment.base_index).Visit([&](const auto* output_indices) {
    write([=](int32_t code) { return static_cast<Index>(output_indices[code]); });
  });
}

template <class Index>
Integers BuildReverseIndices(const UniqueIds& unique_ids, Column permutation, Allocator& allocator,
                             const ExecutionContext& context) {
  Buffer<Index> indices(allocator, unique_ids.id_count);
  context.threads.Run(unique_ids.id_count, unique_ids.segments.size(), [&](size_t i) {
    context.ThrowIfCancelled();
    const UniqueIds::Segment& segment = unique_ids.segments[i];
    WriteSegment(segment, permutation, indices.data() + segment.output_offset);
  });
  return std::move(indices).Finish();
}

}  // namespace

int64_t GetReverseIndicesBytes(const RowMap& map) {
  if (map.unique_ids == nullptr) return 0;
  return map.unique_ids->id_count * (map.id_type == IdType::kInt64 ? 8 : 4) +
         std::ssize(map.unique_ids->original_lengths) * 4;
}

void WriteReverseIndices(const RowMap& map, Column permutation, const OutputFormat& format,
                         const ExecutionContext& context, Result& result) {
  const UniqueIds& unique_ids = *map.unique_ids;
  const auto build = format.wide ? BuildReverseIndices<int64_t> : BuildReverseIndices<int32_t>;
  result.reverse_indices = build(unique_ids, permutation, format.allocator, context);

  Buffer<int32_t> lengths(format.allocator, unique_ids.original_lengths.size());
  std::ranges::copy(unique_ids.original_lengths, lengths.data());
  result.original_lengths = std::move(lengths).Finish();
}

}  // namespace sparseprep
