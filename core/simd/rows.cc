#include "core/simd/rows.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/rows.cc"
#include "hwy/foreach_target.h"

#include "core/simd/count_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

LengthSummary SummarizeLengthsVectorized(const int32_t* lengths, int64_t row_count) {
  if (row_count < kLanes) return SummarizeLengthsInline(lengths, row_count);
  const hn::RebindToSigned<D32> d;
  // The last vector overlaps the previous one, so the overlapping lanes are excluded from the sum.
  const int64_t tail_start = (row_count - 1) / kLanes * kLanes;
  auto min_lengths = hn::LoadU(d, lengths + row_count - kLanes);
  auto max_lengths = min_lengths;
  auto sum = hn::IfThenZeroElse(hn::FirstN(d, tail_start + kLanes - row_count), min_lengths);
#pragma GCC unroll 2
  for (int64_t row = 0; row < tail_start; row += kLanes) {
    const auto next = hn::LoadU(d, lengths + row);
    min_lengths = hn::Min(min_lengths, next);
    max_lengths = hn::Max(max_lengths, next);
    sum = hn::BitCast(d, hn::Add(hn::BitCast(D32(), sum), hn::BitCast(D32(), next)));
  }
  const LengthSummary summary{.sum = hn::GetLane(hn::SumOfLanes(D32(), hn::BitCast(D32(), sum))),
                              .min = hn::GetLane(hn::MinOfLanes(d, min_lengths)),
                              .max = std::max(hn::GetLane(hn::MaxOfLanes(d, max_lengths)), 0)};
  const bool may_have_wrapped = summary.max * row_count > UINT32_MAX;
  return may_have_wrapped ? SummarizeLengthsInline(lengths, row_count) : summary;
}

int64_t SumNarrowLengths(const uint8_t* lengths, int64_t row_count) {
  int64_t sum = 0;
  for (int64_t row = 0; row < row_count; ++row) sum += lengths[row];
  return sum;
}

template <class Length>
void WriteRowStartsTyped(const Length* lengths, int64_t row_count, int32_t first, int32_t* starts) {
  int64_t row = 0;
#if SPARSEPREP_HAS_256
  const hn::FixedTag<int32_t, 8> d;
  auto running_total = hn::Set(d, first);
  for (; row + 8 <= row_count; row += 8) {
    const auto row_lengths = LoadPromoted(d, lengths + row);
    const auto [inclusive, total] = ComputePrefixSum(d, row_lengths);
    hn::StoreU(hn::Add(running_total, hn::Sub(inclusive, row_lengths)), d, starts + row);
    running_total = hn::Add(running_total, total);
  }
  first = hn::GetLane(running_total);
#endif
  for (; row < row_count; ++row) {
    starts[row] = first;
    // This wraps to avoid signed overflow: the lengths may be in a result, which a client can
    // modify.
    first = static_cast<int32_t>(int64_t{first} + lengths[row]);
  }
}

void WriteRowStarts(LengthColumn lengths, int64_t row_count, int32_t first, int32_t* starts) {
  lengths.Visit([&](const auto* typed)
                    HWY_ATTR { WriteRowStartsTyped(typed, row_count, first, starts); });
}

void TruncateRowLengths(const RowChunk& chunk, int32_t limit, bool keep_last,
                        int32_t* HWY_RESTRICT lengths, int32_t* starts) {
  const int32_t row_count = chunk.physical_row_count;
  const int32_t* HWY_RESTRICT old_lengths = chunk.lengths;
  if (starts != chunk.starts) std::copy_n(chunk.starts, row_count, starts);
  for (int32_t row = 0; row < row_count; ++row) {
    lengths[row] = std::min(old_lengths[row], limit);
    if (keep_last) starts[row] += old_lengths[row] - lengths[row];
  }
}

int64_t SumGathered(const int32_t* lengths, const int32_t* physical_rows, int64_t row_count) {
  int64_t sum = 0;
#pragma GCC unroll 4
  for (int64_t row = 0; row < row_count; ++row) sum += lengths[physical_rows[row]];
  return sum;
}

template <class Length>
void CopyLengthsTyped(RowCursor from, int64_t row_count, Length* HWY_RESTRICT lengths) {
  for (const RowChunk* chunk = from.chunk; row_count > 0; ++chunk, from.row = 0) {
    const int64_t count = std::min<int64_t>(row_count, chunk->logical_row_count() - from.row);
    const int32_t* HWY_RESTRICT physical_lengths = chunk->lengths;
    if (!chunk->expanded) {
      const int32_t* first = physical_lengths + from.row;
      for (int64_t i = 0; i < count; ++i) lengths[i] = first[i];
    } else if (chunk->uniform_length != RowChunk::kRagged) {
      std::fill_n(lengths, count, static_cast<Length>(chunk->uniform_length));
    } else {
      const int32_t* physical_rows = chunk->inverse + from.row;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) lengths[i] = physical_lengths[physical_rows[i]];
    }
    lengths += count;
    row_count -= count;
  }
}

void CopyLengths(RowCursor from, int64_t row_count, MutableLengthColumn lengths) {
  lengths.Visit([&](auto* typed) HWY_ATTR { CopyLengthsTyped(from, row_count, typed); });
}

bool JoinInverseIndices(std::span<const RowChunk> chunks, int32_t* HWY_RESTRICT indices) {
  const D32 d;
  uint32_t row_offset = 0;
  for (const RowChunk& chunk : chunks) {
    const int64_t sample_count = chunk.sample_count;
    auto* out = reinterpret_cast<uint32_t*>(indices);
    if (const auto* inverse = reinterpret_cast<const uint32_t*>(chunk.inverse)) {
      V32 max_indices = hn::Zero(d);
      int64_t i = 0;
      for (; i + kLanes <= sample_count; i += kLanes) {
        PrefetchAhead(inverse + i, kLanes);
        PrefetchForWrite<2048>(out + i);
        const V32 physical_rows = hn::LoadU(d, inverse + i);
        max_indices = hn::Max(max_indices, physical_rows);
        hn::StoreU(hn::Add(physical_rows, hn::Set(d, row_offset)), d, out + i);
      }
      uint32_t max_index = hn::GetLane(hn::MaxOfLanes(d, max_indices));
      for (; i < sample_count; ++i) {
        max_index = std::max(max_index, inverse[i]);
        out[i] = row_offset + inverse[i];
      }
      if (sample_count > 0 && max_index >= static_cast<uint32_t>(chunk.physical_row_count)) {
        return false;
      }
    } else {
      const uint32_t step = chunk.has_row_per_sample() ? 1 : 0;
      for (uint32_t i = 0; i < sample_count; ++i) out[i] = row_offset + i * step;
    }
    indices += sample_count;
    row_offset += chunk.physical_row_count;
  }
  return true;
}

void WritePositions(const int32_t*& next_length, int32_t& offset_in_row, int64_t count,
                    int32_t* HWY_RESTRICT positions) {
  const hn::CappedTag<uint32_t, PositionReader::kPadding> d;
  const auto first_lanes = hn::Iota(d, 0);
  const int32_t* length = next_length;
  for (int64_t first = offset_in_row;; ++length, first = 0) {
    const int64_t write_count = std::min(*length - first, count);
    int64_t i = 0;
    do {
      hn::StoreU(hn::Add(first_lanes, hn::Set(d, first + i)), d,
                 reinterpret_cast<uint32_t*>(positions + i));
      i += hn::Lanes(d);
    } while (i < write_count);
    positions += write_count;
    count -= write_count;
    if (count == 0) {
      next_length = length;
      offset_in_row = first + write_count;
      return;
    }
  }
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(SummarizeLengthsVectorized);
HWY_EXPORT(SumNarrowLengths);
HWY_EXPORT(WriteRowStarts);
HWY_EXPORT(TruncateRowLengths);
HWY_EXPORT(SumGathered);
HWY_EXPORT(CopyLengths);
HWY_EXPORT(JoinInverseIndices);
HWY_EXPORT(WritePositions);

LengthSummary SummarizeLengthsVectorized(const int32_t* lengths, int64_t row_count) {
  return HWY_DYNAMIC_DISPATCH(SummarizeLengthsVectorized)(lengths, row_count);
}

int64_t SumLengths(LengthColumn lengths, int64_t row_count) {
  if (lengths.wide()) {
    return SummarizeLengths(static_cast<const int32_t*>(lengths.address()), row_count).sum;
  }
  return HWY_DYNAMIC_DISPATCH(SumNarrowLengths)(static_cast<const uint8_t*>(lengths.address()),
                                                row_count);
}

void WriteRowStarts(LengthColumn lengths, int64_t row_count, int32_t first, int32_t* starts) {
  HWY_DYNAMIC_DISPATCH(WriteRowStarts)(lengths, row_count, first, starts);
}

void TruncateRowLengths(const RowChunk& chunk, int32_t limit, bool keep_last, int32_t* lengths,
                        int32_t* starts) {
  HWY_DYNAMIC_DISPATCH(TruncateRowLengths)(chunk, limit, keep_last, lengths, starts);
}

int64_t CountIds(const RowChunk& chunk, int32_t first_row, int32_t row_count) {
  if (chunk.uniform_length != RowChunk::kRagged) return int64_t{row_count} * chunk.uniform_length;
  if (!chunk.expanded) return SummarizeLengths(chunk.lengths + first_row, row_count).sum;
  return HWY_DYNAMIC_DISPATCH(SumGathered)(chunk.lengths, chunk.inverse + first_row, row_count);
}

void CopyLengths(RowCursor from, int64_t row_count, MutableLengthColumn lengths) {
  HWY_DYNAMIC_DISPATCH(CopyLengths)(from, row_count, lengths);
}

bool JoinInverseIndices(std::span<const RowChunk> chunks, int32_t* indices) {
  return HWY_DYNAMIC_DISPATCH(JoinInverseIndices)(chunks, indices);
}

void PositionReader::ReadNext(int64_t count, int32_t* positions) {
  if (count == 0) return;
  HWY_DYNAMIC_DISPATCH(WritePositions)(length_, offset_in_row_, count, positions);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
