// Scatter kernels for up to 8 shards, which keep the cursors in registers and so take the same time
// for any skew. Each handles a multiple of kGroupSize ids. Included once per target.
#if defined(SPARSEPREP_SCATTER_FEW_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEPREP_SCATTER_FEW_INL_H_
#undef SPARSEPREP_SCATTER_FEW_INL_H_
#else
#define SPARSEPREP_SCATTER_FEW_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "core/base/bits.h"
#include "core/simd/copy.h"
#include "core/simd/scatter.h"
#include "core/simd/simd-inl.h"
#include "core/simd/tile.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

inline constexpr int64_t kGroupSize = 8;

#if SPARSEPREP_HAS_256

using GroupTag = hn::FixedTag<uint32_t, kGroupSize>;
using GroupVector = hn::Vec<GroupTag>;

HWY_INLINE GroupVector LoadShards(const uint8_t* shards) {
  return hn::PromoteTo(GroupTag(), hn::LoadU(hn::Rebind<uint8_t, GroupTag>(), shards));
}

HWY_INLINE void StoreGroup(GroupVector group, int32_t* to) {
  hn::StoreU(group, GroupTag(), reinterpret_cast<uint32_t*>(to));
}

// The vector form of Renumbering, for results that fit in 32 bits.
class GroupRenumberer {
 public:
  GroupRenumberer(const Renumbering& renumbering, size_t shard_count)
      : shift_(renumbering.shift), inverse_(static_cast<uint32_t>(renumbering.inverse)) {
    HWY_ALIGN uint32_t lanes[kGroupSize] = {};
    for (size_t shard = 0; shard < shard_count; ++shard)
      lanes[shard] = renumbering.GetOffset(shard);
    offsets_ = hn::Load(GroupTag(), lanes);
  }

  template <class Id>
  HWY_INLINE GroupVector Renumber(const Id* ids, GroupVector shards) const {
    const GroupTag d;
    const GroupVector offsets = hn::TableLookupLanes(offsets_, hn::IndicesFromVec(d, shards));
    return hn::Mul(hn::Sub(LoadShifted(ids), offsets), hn::Set(d, inverse_));
  }

 private:
  HWY_INLINE GroupVector LoadShifted(const int32_t* ids) const {
    const hn::RebindToSigned<GroupTag> d;
    return hn::BitCast(GroupTag(), hn::Shr(hn::LoadU(d, ids), hn::Set(d, shift_)));
  }

  // The shift may be logical, because the bits that it inserts are in the discarded high halves.
  HWY_INLINE GroupVector LoadShifted(const int64_t* ids) const {
    const hn::Repartition<uint64_t, GroupTag> d;
    const auto load_half = [&](int64_t first) HWY_ATTR {
      const auto half = hn::LoadU(d, reinterpret_cast<const uint64_t*>(ids + first));
      return hn::BitCast(GroupTag(), hn::Shr(half, hn::Set(d, shift_)));
    };
    return hn::ConcatEven(GroupTag(), load_half(kGroupSize / 2), load_half(0));
  }

  GroupVector offsets_;
  int shift_;
  uint32_t inverse_;
};

// With up to 8 shards, the cursors fit in one vector. Each id adds 1 to its shard's nibble of a
// prefix sum, which yields the rank within its shard of every id in the group.
class VectorCursors {
 public:
  explicit VectorCursors(std::span<int32_t> cursors) {
    HWY_ALIGN uint32_t lanes[kGroupSize] = {};
    for (size_t i = 0; i < cursors.size(); ++i) lanes[i] = cursors[i];
    next_ = hn::Load(GroupTag(), lanes);
  }

  HWY_INLINE void AssignOutputIndices(GroupVector shard_indices, int32_t* output_indices) {
    const GroupTag d;
    const GroupVector nibble_mask = hn::Set(d, 0xF);
    const GroupVector nibble_shift = hn::ShiftLeft<2>(shard_indices);
    const GroupVector increments = hn::Shl(hn::Set(d, 1), nibble_shift);
    const auto [inclusive, total] = ComputePrefixSum(d, increments);
    const GroupVector rank =
        hn::And(hn::Shr(hn::Sub(inclusive, increments), nibble_shift), nibble_mask);
    const GroupVector cursor = hn::TableLookupLanes(next_, hn::IndicesFromVec(d, shard_indices));
    hn::StoreU(hn::Add(cursor, rank), d, reinterpret_cast<uint32_t*>(output_indices));
    next_ = hn::Add(next_, hn::And(hn::Shr(total, hn::ShiftLeft<2>(hn::Iota(d, 0))), nibble_mask));
  }

  void StoreCursors(std::span<int32_t> cursors) const {
    HWY_ALIGN uint32_t lanes[kGroupSize];
    hn::Store(next_, GroupTag(), lanes);
    for (size_t i = 0; i < cursors.size(); ++i) cursors[i] = static_cast<int32_t>(lanes[i]);
  }

 private:
  GroupVector next_;
};

// Computes the output indices in vectors, and stores the ids one at a time. If kNarrow, renumbers
// the ids in 32 bits; otherwise they must be renumbered already.
template <bool kNarrow, bool kWeighted, class Id, class Out>
HWY_NOINLINE void ScatterByRank(const ScatterTile& tile, const Id* ids, const uint8_t* shards,
                                int64_t count, std::span<int32_t> cursors, int32_t* output_indices,
                                Out* out) {
  // The stores lag by this many ids, so that their addresses are known early. With separate loops,
  // the vector units would idle during the stores.
  constexpr int64_t kStoreDelay = 4 * kGroupSize;
  HWY_ALIGN int32_t renumbered[kNarrow ? kTileSize : 1];
  const GroupRenumberer renumberer(tile.renumbering, cursors.size());
  const int32_t* const weights = tile.weights;
  int32_t* const output_weights = tile.output_weights;
  const auto store_group = [&](int64_t first) HWY_ATTR {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < kGroupSize; ++lane) {
      const int64_t i = first + lane;
      const int64_t index = output_indices[i];
      out[index] = static_cast<Out>(kNarrow ? renumbered[i] : ids[i]);
      if constexpr (kWeighted) output_weights[index] = weights[i];
    }
  };
  VectorCursors next(cursors);
  for (int64_t i = 0; i < count; i += kGroupSize) {
    PrefetchAhead(ids + i, kGroupSize);
    if constexpr (kWeighted) PrefetchAhead(weights + i, kGroupSize);
    const GroupVector indices = LoadShards(shards + i);
    next.AssignOutputIndices(indices, output_indices + i);
    if constexpr (kNarrow) StoreGroup(renumberer.Renumber(ids + i, indices), renumbered + i);
    if (i >= kStoreDelay) store_group(i - kStoreDelay);
  }
  for (int64_t i = std::max<int64_t>(count - kStoreDelay, 0); i < count; i += kGroupSize) {
    store_group(i);
  }
  next.StoreCursors(cursors);
}

// Compressing takes time for each shard. At 4 shards it is already slower than ScatterByRank.
inline constexpr size_t kCompressedShardCount = 2;

// Copies `count` values to `out`, and prefetches the range that the next tile is likely to write.
inline void CopyAndPrefetch(const int32_t* values, int64_t count, MutableColumn out) {
  const int64_t bytes = count * (out.wide() ? 8 : 4);
  for (int64_t offset = 0; offset < bytes; offset += 64) {
    PrefetchForLaterWrite(out.address(), bytes + offset);
  }
  Convert(values, count, out);
}

// Renumbers the ids in 32 bits, and moves each group's ids of each shard with one vector store.
// That store overruns them, and the range that follows in `out` may belong to another task, so it
// goes to a buffer.
template <bool kWeighted, class Id>
HWY_NOINLINE void ScatterByCompress(const ScatterTile& tile, const Id* ids, const uint8_t* shards,
                                    int64_t count, std::span<int32_t> cursors, MutableColumn out) {
  const GroupTag d;
  // The padding maps the buffers to different cache sets.
  HWY_ALIGN int32_t buffers[kCompressedShardCount][1 + kWeighted][kTileSize + 80];
  const GroupRenumberer renumberer(tile.renumbering, kCompressedShardCount);
  const int32_t* const weights = tile.weights;
  std::array<int64_t, kCompressedShardCount> sizes{};
  for (int64_t i = 0; i < count; i += kGroupSize) {
    PrefetchAhead(ids + i, kGroupSize);
    if constexpr (kWeighted) PrefetchAhead(weights + i, kGroupSize);
    const GroupVector indices = LoadShards(shards + i);
    const GroupVector values = renumberer.Renumber(ids + i, indices);
    const GroupVector group_weights = kWeighted ? LoadLow(d, weights + i) : hn::Zero(d);
#pragma GCC unroll 2
    for (size_t shard = 0; shard < kCompressedShardCount; ++shard) {
      uint8_t mask[8];
      hn::StoreMaskBits(d, hn::Eq(indices, hn::Set(d, shard)), mask);
      const auto lanes =
          hn::IndicesFromVec(d, hn::Load(d, kSetBitIndices<uint32_t>[mask[0]].data()));
      StoreGroup(hn::TableLookupLanes(values, lanes), buffers[shard][0] + sizes[shard]);
      if constexpr (kWeighted) {
        StoreGroup(hn::TableLookupLanes(group_weights, lanes), buffers[shard][1] + sizes[shard]);
      }
      sizes[shard] += hwy::PopCount(mask[0]);
    }
  }
#pragma GCC unroll 2
  for (size_t shard = 0; shard < kCompressedShardCount; ++shard) {
    CopyAndPrefetch(buffers[shard][0], sizes[shard], out + cursors[shard]);
    if constexpr (kWeighted) {
      CopyAndPrefetch(buffers[shard][1], sizes[shard], tile.output_weights + cursors[shard]);
    }
    cursors[shard] += static_cast<int32_t>(sizes[shard]);
  }
}

#endif  // SPARSEPREP_HAS_256

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SPARSEPREP_SCATTER_FEW_INL_H_
