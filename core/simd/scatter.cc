// Selects a scatter kernel for each tile, and has those for any number of shards.
#include "core/simd/scatter.h"

#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/scatter.cc"
#include "hwy/foreach_target.h"

#include "core/simd/scatter_few-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {
namespace {

// The compiler vectorizes these loops. Each omits the steps that have no effect for its rule.
template <class Id, class Shard, class Out>
HWY_NOINLINE void RenumberTile(const Renumbering renumbering, const Id* HWY_RESTRICT ids,
                               const Shard* HWY_RESTRICT shards, int64_t count,
                               Out* HWY_RESTRICT out) {
  using Word = std::make_unsigned_t<Out>;
  const int shift = renumbering.shift;
  const auto stride = static_cast<Word>(renumbering.stride);
  const auto inverse = static_cast<Word>(renumbering.inverse);
  if (renumbering.boundaries != nullptr) {
    for (int64_t i = 0; i < count; ++i) out[i] = ids[i] - renumbering.boundaries[shards[i]];
  } else if (inverse != 1) {
    for (int64_t i = 0; i < count; ++i) {
      out[i] = (static_cast<Word>(ids[i] >> shift) - (shards[i] >> shift)) * inverse;
    }
  } else if (shift != 0) {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<Out>(ids[i] >> shift);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<Word>(ids[i]) - shards[i] * stride;
  }
}

// Scatters `values`, the renumbered ids, to any number of shards.
template <bool kWeighted, class Value, class Shard, class Out>
HWY_NOINLINE void ScatterByCursor(const ScatterTile& tile, const Value* values, const Shard* shards,
                                  int32_t* cursors, int32_t* output_indices, Out* out) {
  // A cursor's load waits until the addresses of all earlier stores are known, and each depends on
  // an earlier cursor. So several cursors are loaded at once, into the registers that are free.
  constexpr int64_t kBatchSize = kWeighted ? kGroupSize / 2 : kGroupSize;
  // The hardware prefetcher cannot follow this many streams of stores.
  constexpr size_t kPrefetchBytes = 192;
  const int64_t count = tile.count;
  const int32_t* const weights = tile.weights;
  int32_t* const output_weights = tile.output_weights;
  const void* const ids = tile.ids.address();
  const int64_t id_bytes = tile.ids.wide() ? 8 : 4;
  const auto store = [&](int64_t i, uint32_t index) HWY_ATTR {
    out[index] = static_cast<Out>(values[i]);
    if constexpr (kWeighted) output_weights[index] = weights[i];
    if (output_indices != nullptr) output_indices[i] = static_cast<int32_t>(index);
  };
  int64_t i = 0;
  for (; i + kBatchSize <= count; i += kBatchSize) {
    // The next tile is read by a loop that is too short to hide its cache misses.
    __builtin_prefetch(OffsetAddress(ids, (kTileSize + i) * id_bytes), /*rw=*/0, /*locality=*/2);
    if constexpr (kWeighted) PrefetchAhead(weights + i, kBatchSize);
    uint32_t indices[kBatchSize];
#pragma GCC unroll 8
    for (int64_t j = 0; j < kBatchSize; ++j) indices[j] = cursors[shards[i + j]]++;
#pragma GCC unroll 8
    for (int64_t j = 0; j < kBatchSize; ++j) {
      if (j % 4 == 0) {
        PrefetchForLaterWrite(out + indices[j], kPrefetchBytes);
        if (kWeighted) PrefetchForLaterWrite(output_weights + indices[j], kPrefetchBytes);
      }
      store(i + j, indices[j]);
    }
  }
  for (; i < count; ++i) store(i, cursors[shards[i]]++);
}

// Scatters the ids from index `first` on. It has no setup cost, so it also suits a tiny tile.
template <bool kWeighted, class Id, class Shard>
void ScatterTail(const ScatterTile& tile, const Id* ids, const Shard* shards, int64_t first,
                 std::span<int32_t> cursors, int32_t* output_indices, MutableColumn out) {
  const Renumbering renumbering = tile.renumbering;
  for (int64_t i = first; i < tile.count; ++i) {
    const int32_t index = cursors[shards[i]]++;
    out.Set(index, renumbering.Apply(ids[i], shards[i]));
    if constexpr (kWeighted) tile.output_weights[index] = tile.weights[i];
    if (output_indices != nullptr) output_indices[i] = index;
  }
}

#if SPARSEPREP_HAS_256

template <bool kNarrow, bool kWeighted, class Id>
void ScatterToFewShards(const ScatterTile& tile, const Id* ids, const uint8_t* shards,
                        int64_t count, std::span<int32_t> cursors, int32_t* output_indices,
                        MutableColumn out) {
  // Below this id count, copying each shard's buffer costs more than compressing saves.
  constexpr int64_t kMinCompressedCount = 128;
  if (kNarrow && cursors.size() == kCompressedShardCount && output_indices == nullptr &&
      count >= kMinCompressedCount) {
    return ScatterByCompress<kWeighted>(tile, ids, shards, count, cursors, out);
  }
  HWY_ALIGN int32_t buffer[kTileSize];
  int32_t* const indices = output_indices != nullptr ? output_indices : buffer;
  out.Visit([&](auto* to) HWY_ATTR {
    ScatterByRank<kNarrow, kWeighted>(tile, ids, shards, count, cursors, indices, to);
  });
}

#endif  // SPARSEPREP_HAS_256

template <bool kWeighted, class Id, class Shard>
void ScatterTileTyped(const ScatterTile& tile, const Id* ids, const Shard* shards,
                      std::span<int32_t> cursors, int32_t* output_indices, MutableColumn out) {
  const auto scatter_tail = [&](int64_t first) HWY_ATTR {
    ScatterTail<kWeighted>(tile, ids, shards, first, cursors, output_indices, out);
  };
  if (tile.count < 2 * kGroupSize) return scatter_tail(0);

  HWY_ALIGN int64_t buffer[kTileSize];
  const auto get_renumbered_ids = [&]() HWY_ATTR -> Column {
    if (!tile.renumbering.ChangesIds()) return ids;
    const MutableColumn renumbered(buffer, /*wide=*/!tile.fits_int32);
    renumbered.Visit([&](auto* to)
                         HWY_ATTR { RenumberTile(tile.renumbering, ids, shards, tile.count, to); });
    return renumbered;
  };
#if SPARSEPREP_HAS_256
  if constexpr (sizeof(Shard) == 1) {
    if (cursors.size() <= kGroupSize) {
      const int64_t count = tile.count / kGroupSize * kGroupSize;
      if (tile.fits_int32) {
        ScatterToFewShards<true, kWeighted>(tile, ids, shards, count, cursors, output_indices, out);
      } else {
        get_renumbered_ids().Visit([&](const auto* values) HWY_ATTR {
          ScatterToFewShards<false, kWeighted>(tile, values, shards, count, cursors, output_indices,
                                               out);
        });
      }
      return scatter_tail(count);
    }
  }
#endif
  get_renumbered_ids().Visit([&](const auto* values) HWY_ATTR {
    out.Visit([&](auto* to) HWY_ATTR {
      ScatterByCursor<kWeighted>(tile, values, shards, cursors.data(), output_indices, to);
    });
  });
}

template <class In, class Out>
void ScatterTyped(const In* HWY_RESTRICT values, const int32_t* HWY_RESTRICT output_indices,
                  int64_t count, Out* HWY_RESTRICT out) {
  ForEachWithPrefetch(values, count, [&](int64_t i) HWY_ATTR {
    if (i % kGroupSize == 0) PrefetchForWrite<128>(out + output_indices[i]);
    out[output_indices[i]] = static_cast<Out>(values[i]);
  });
}

}  // namespace

void ScatterToShards(const ScatterTile& tile, std::span<int32_t> cursors, int32_t* output_indices,
                     MutableColumn out) {
  tile.ids.Visit([&](const auto* ids) HWY_ATTR {
    tile.shards.Visit([&](const auto* shards) HWY_ATTR {
      if (tile.weights != nullptr) {
        return ScatterTileTyped<true>(tile, ids, shards, cursors, output_indices, out);
      }
      ScatterTileTyped<false>(tile, ids, shards, cursors, output_indices, out);
    });
  });
}

void Scatter(Column values, const int32_t* output_indices, int64_t count, MutableColumn out) {
  values.Visit([&](const auto* from) HWY_ATTR {
    out.Visit([&](auto* to) HWY_ATTR { ScatterTyped(from, output_indices, count, to); });
  });
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(ScatterToShards);
HWY_EXPORT(Scatter);

void ScatterToShards(const ScatterTile& tile, std::span<int32_t> cursors, int32_t* output_indices,
                     MutableColumn out) {
  HWY_DYNAMIC_DISPATCH(ScatterToShards)(tile, cursors, output_indices, out);
}

void Scatter(Column values, const int32_t* output_indices, int64_t count, MutableColumn out) {
  HWY_DYNAMIC_DISPATCH(Scatter)(values, output_indices, count, out);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
