#include "core/simd/copy.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/copy.cc"
#include "hwy/foreach_target.h"

#include "core/simd/range_checker-inl.h"
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {
namespace {

// Short rows are copied in whole blocks, which may overrun into space that the next row overwrites.
// That costs less than the mispredicted branch of an exact copy.
constexpr int64_t kBlockSize = 8;
constexpr int64_t kMaxShortRowLength = 256;
constexpr size_t kMinNonTemporalRowBytes = 2560;
constexpr int64_t kChunkPrefetchDistance = 4;

template <class D, class In>
HWY_INLINE hn::Vec<D> LoadAs(D d, const In* from) {
  if constexpr (sizeof(In) > sizeof(hn::TFromD<D>)) {
    return hn::BitCast(d, LoadLow(hn::RebindToUnsigned<D>(), from));
  } else if constexpr (sizeof(In) < sizeof(hn::TFromD<D>)) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<In, D>(), from));
  } else {
    return hn::LoadU(d, from);
  }
}

template <int64_t kSize, class In, class Out>
HWY_INLINE void CopyBlock(const In* from, Out* to) {
  const hn::CappedTag<Out, kSize> d;
  for (size_t i = 0; i < kSize; i += hn::Lanes(d)) hn::StoreU(LoadAs(d, from + i), d, to + i);
}

template <class In, class Out>
HWY_NOINLINE void CopyExactly(const In* HWY_RESTRICT from, int64_t count, Out* HWY_RESTRICT to) {
  if constexpr (std::is_same_v<In, Out>) {
    if (count > 0) std::memcpy(to, from, count * sizeof(In));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<Out>(from[i]);
  }
}

// Writes whole cache lines with non-temporal stores, which do not read the line first. The caller
// must call hwy::FlushStream afterwards.
template <class In, class Out>
HWY_NOINLINE void CopyNonTemporal(const In* from, int64_t count, Out* to) {
  constexpr int64_t kValuesPerCacheLine = 64 / sizeof(Out);
  const int64_t unaligned_count =
      std::min<int64_t>(count, -reinterpret_cast<uintptr_t>(to) % 64 / sizeof(Out));
  CopyExactly(from, unaligned_count, to);
  int64_t i = unaligned_count;
  for (const hn::ScalableTag<Out> d; i + kValuesPerCacheLine <= count; i += kValuesPerCacheLine) {
    PrefetchAhead(from + i, kValuesPerCacheLine);
    for (int64_t j = i; j < i + kValuesPerCacheLine; j += hn::Lanes(d)) {
      hn::Stream(LoadAs(d, from + j), d, to + j);
    }
  }
  CopyExactly(from + i, count - i, to + i);
}

// Copies `count` values, rounded up to a positive multiple of kStep.
template <int64_t kStep, class In, class Out>
HWY_INLINE void CopyWithOverrun(const In* from, int64_t count, Out* to) {
  constexpr int64_t kSize = std::min(kStep, kBlockSize);
  int64_t i = 0;
  do {
#pragma GCC unroll 8
    for (int64_t block = 0; block < kStep; block += kSize) {
      CopyBlock<kSize>(from + i + block, to + i + block);
    }
    i += kStep;
  } while (i < count);
}

// Copies `count` values. `capacity` is the number of values that may be read at `from` and written
// at `to`.
template <int64_t kStep = kBlockSize, class In, class Out>
HWY_INLINE void CopyRow(const In* from, int64_t count, int64_t capacity, Out* to,
                        StoreMode store_mode = StoreMode::kCached) {
  if (HWY_UNLIKELY(count + kStep > std::min(capacity, kMaxShortRowLength))) {
    if (store_mode == StoreMode::kNonTemporal && count * sizeof(Out) >= kMinNonTemporalRowBytes) {
      return CopyNonTemporal(from, count, to);
    }
    return CopyExactly(from, count, to);
  }
  CopyWithOverrun<kStep>(from, count, to);
}

// Copies whole rows, starting with `next_row`, to `next`, and advances both. Stops before the first
// row that is long, reaches `end`, or could overrun `end` or its source.
template <int64_t kStep, class In, class Out>
HWY_NOINLINE void CopyShortRows(const RowChunk& chunk, const In* source, int32_t& next_row,
                                Out*& next, const Out* end) {
  // These are copied to locals so that the stores cannot alias them.
  const int32_t* const lengths = chunk.lengths;
  const int32_t* const starts = chunk.starts;
  const int32_t* const inverse = chunk.expanded ? chunk.inverse : nullptr;
  const int64_t row_step = chunk.expanded ? 0 : 1;
  const int64_t first_id = chunk.first_id;
  const int64_t readable = chunk.source->id_count - kStep;
  Out* to = next;
  int64_t row = next_row;
  for (int64_t writable = end - to - kStep;; ++row) {
    const int64_t physical_row = inverse != nullptr ? inverse[row] : row * row_step;
    const int64_t length = lengths[physical_row];
    const int64_t start =
        starts != nullptr ? starts[physical_row] : first_id + physical_row * length;
    writable -= length;
    if (HWY_UNLIKELY((writable | (readable - start - length) | (kMaxShortRowLength - length)) <
                     0)) {
      break;
    }
    // After `truncate`, the rows are still in address order, so later ones are ahead of `start`.
    PrefetchAhead(source + start, 1);
    PrefetchForWrite<1024>(to);
    CopyWithOverrun<kStep>(source + start, length, to);
    to += length;
  }
  next = to;
  next_row = static_cast<int32_t>(row);
}

// Selects a kStep that covers most rows in one iteration. Rows of equal length use the smallest
// kStep, because their branches are predictable.
template <class In, class Out>
auto* SelectShortRowCopier(const RowChunk& chunk) {
  const int64_t row_count = chunk.logical_row_count();
  if (chunk.uniform_length != RowChunk::kRagged || chunk.logical_id_count <= 4 * row_count) {
    return &CopyShortRows<kBlockSize, In, Out>;
  }
  if (chunk.logical_id_count <= 8 * row_count) return &CopyShortRows<2 * kBlockSize, In, Out>;
  return &CopyShortRows<(sizeof(Out) == 8 ? 3 : 6) * kBlockSize, In, Out>;
}

// Copies `count` values of a non-contiguous chunk. `capacity` is the number of values that may be
// written at `to`.
template <class In, class Out>
void GatherRows(const RowChunk& chunk, const In* source, int32_t& next_row, int32_t& offset_in_row,
                int64_t count, int64_t capacity, Out* to, StoreMode store_mode) {
  int32_t row = next_row;

  if (chunk.uniform_length == 1 && chunk.starts == nullptr && chunk.inverse != nullptr) {
    const In* values = source + chunk.first_id;
    const int32_t* physical_rows = chunk.inverse + row;
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<Out>(values[physical_rows[i]]);
    next_row += count;
    return;
  }

  if (chunk.uniform_length == 1 && !chunk.expanded) {
    const int32_t* starts = chunk.starts + row;
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<Out>(source[starts[i]]);
    next_row += count;
    return;
  }

  auto* const copy_short_rows = SelectShortRowCopier<In, Out>(chunk);
  const Out* const end = to + count;
  const Out* const buffer_end = to + capacity;
  for (int64_t skip = offset_in_row;; ++row, skip = 0) {
    if (skip == 0) copy_short_rows(chunk, source, row, to, end);
    const int32_t physical_row = chunk.GetPhysicalRow(row);
    const int64_t start = chunk.GetRowStart(physical_row) + skip;
    const int64_t length = chunk.lengths[physical_row] - skip;
    const int64_t copy_count = std::min(length, end - to);
    CopyRow(source + start, copy_count, std::min(chunk.source->id_count - start, buffer_end - to),
            to, store_mode);
    to += copy_count;
    if (to == end) {
      next_row = row + (copy_count == length);
      offset_in_row = copy_count == length ? 0 : skip + copy_count;
      return;
    }
  }
}

template <class Out>
void CopyChunksTo(RowCursor& cursor, int32_t& offset_in_row, Column Source::* column,
                  int64_t remaining, Out* to, StoreMode store_mode) {
  RowCursor current = cursor;
  while (remaining > 0) {
    const RowChunk& chunk = *current.chunk;
    // With hundreds of small batches, every chunk is a cache miss that the hardware prefetcher
    // cannot predict.
    if (current.end - current.chunk > kChunkPrefetchDistance) {
      const RowChunk& prefetched = current.chunk[kChunkPrefetchDistance];
      const Column values = prefetched.source->*column;
      PrefetchStart((values + prefetched.first_id).address(),
                    int64_t{prefetched.physical_id_count} << (values.wide() ? 3 : 2));
    }
    const int64_t count = std::min(remaining, chunk.logical_id_count - current.id);
    if (count > 0) {
      (chunk.source->*column).Visit([&](const auto* source) HWY_ATTR {
        if (!chunk.is_contiguous()) {
          return GatherRows(chunk, source, current.row, offset_in_row, count, remaining, to,
                            store_mode);
        }
        const int64_t start = chunk.first_id + current.id;
        CopyRow(source + start, count, std::min(chunk.source->id_count - start, remaining), to,
                store_mode);
      });
    }
    to += count;
    remaining -= count;
    current.id += count;
    if (remaining > 0) current.AdvanceToNextChunk();
  }
  cursor = current;
}

template <int64_t kStep, class In, class Out>
HWY_NOINLINE void ScatterSegmentsTo(const In* from, int64_t size, const int32_t* counts,
                                    std::span<OutputRange> ranges, Out* to) {
  int64_t offset = 0;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const OutputRange range = ranges[i];
    const int32_t count = counts[i];
    PrefetchAhead(from + offset, 1);
    PrefetchForLaterWrite(to + range.next, 128);
    CopyRow<kStep>(from + offset, count, std::min<int64_t>(size - offset, range.end - range.next),
                   to + range.next);
    ranges[i].next = range.next + count;
    offset += count;
  }
}

}  // namespace

bool AreAllBelow(Column values, int64_t count, int64_t limit) {
  return values.Visit([&]<class T>(const T* typed) HWY_ATTR {
    RangeChecker<T> checker;
    checker.Add(typed, count, limit);
    return checker.AreAllInRange();
  });
}

void Convert(Column from, int64_t count, MutableColumn to) {
  from.Visit([&](const auto* in)
                 HWY_ATTR { to.Visit([&](auto* out) HWY_ATTR { CopyExactly(in, count, out); }); });
}

void ScatterSegments(Column from, int64_t size, const int32_t* counts,
                     std::span<OutputRange> ranges, MutableColumn to) {
  from.Visit([=](const auto* in) HWY_ATTR {
    to.Visit([=](auto* out) HWY_ATTR {
      if (size <= 3 * std::ssize(ranges)) {
        return ScatterSegmentsTo<kBlockSize / 2>(in, size, counts, ranges, out);
      }
      ScatterSegmentsTo<kBlockSize>(in, size, counts, ranges, out);
    });
  });
}

void CopyChunks(RowCursor& cursor, int32_t& offset_in_row, Column Source::* column, int64_t count,
                MutableColumn to, StoreMode store_mode) {
  to.Visit([&](auto* out)
               HWY_ATTR { CopyChunksTo(cursor, offset_in_row, column, count, out, store_mode); });
  if (store_mode == StoreMode::kNonTemporal) hwy::FlushStream();
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(AreAllBelow);
HWY_EXPORT(Convert);
HWY_EXPORT(ScatterSegments);
HWY_EXPORT(CopyChunks);

bool AreAllBelow(Column values, int64_t count, int64_t limit) {
  return HWY_DYNAMIC_DISPATCH(AreAllBelow)(values, count, limit);
}

void Convert(Column from, int64_t count, MutableColumn to) {
  HWY_DYNAMIC_DISPATCH(Convert)(from, count, to);
}

void ScatterSegments(Column from, int64_t size, const int32_t* counts,
                     std::span<OutputRange> ranges, MutableColumn to) {
  HWY_DYNAMIC_DISPATCH(ScatterSegments)(from, size, counts, ranges, to);
}

void RowReader::CopyNext(int64_t count, MutableColumn to, StoreMode store_mode) {
  HWY_DYNAMIC_DISPATCH(CopyChunks)(cursor_, offset_in_row_, column_, count, to, store_mode);
}

Column RowReader::ReadNext(int64_t count, MutableColumn buffer) {
  while (cursor_.id == cursor_.chunk->logical_id_count) cursor_.AdvanceToNextChunk();
  const RowChunk& chunk = *cursor_.chunk;
  if (!chunk.is_contiguous() || count > chunk.logical_id_count - cursor_.id) {
    CopyNext(count, buffer);
    return buffer;
  }
  const Column values = chunk.source->*column_ + (chunk.first_id + cursor_.id);
  cursor_.id += count;
  return values;
}

}  // namespace sparseprep
#endif  // HWY_ONCE
