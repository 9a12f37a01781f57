// Nearly all tables have fewer than 2^32 rows, so each tile first uses 32-bit vector arithmetic,
// which also checks the ids' range. It falls back to doubles, and then to the scalar rule.
//
// Shard indices are clamped although the rules keep them in range: they are used to compute
// addresses, and the compiler may load an id twice while another process is changing it.
#include "core/simd/shard_indices.h"

#include <algorithm>
#include <variant>

#include "core/simd/copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/shard_indices.cc"
#include "hwy/foreach_target.h"

#include "core/simd/wide-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {
namespace {

// With more shards than this, comparing with every boundary is slower than a scalar search.
constexpr uint64_t kMaxComparedShards = 4 * kLanes;

// Modulo a power of two depends only on an id's low bits, whatever its width.
template <class Id, class Shard>
void MaskShardIndices(const Id* ids, int64_t count, uint32_t mask, Shard* shards) {
  if (count < 2 * kLanes) {
    for (int64_t i = 0; i < count; ++i) shards[i] = static_cast<Shard>(ids[i] & mask);
    return;
  }
  const D32 d;
  ForEachVector(count, 2 * kLanes, [&](int64_t i) HWY_ATTR {
    PrefetchAhead(ids + i, 2 * kLanes);
    StoreAs(hn::And(LoadLow(d, ids + i), hn::Set(d, mask)),
            hn::And(LoadLow(d, ids + i + kLanes), hn::Set(d, mask)), shards + i);
  });
}

// Returns, for each id, the number of boundaries after the first that are at most that id.
HWY_INLINE V32 CountBoundariesReached(const uint64_t* boundaries, size_t shard_count, V32 ids) {
  const D32 d;
  V32 reached = hn::Zero(d);
  for (size_t shard = 1; shard < shard_count && boundaries[shard] <= UINT32_MAX; ++shard) {
    const V32 boundary = hn::Set(d, static_cast<uint32_t>(boundaries[shard]));
    reached = hn::Sub(reached, hn::VecFromMask(d, hn::Eq(hn::Max(ids, boundary), ids)));
  }
  return reached;
}

template <class Id, class Shard>
bool ComputeShardIndicesNarrow(const ShardRule& rule, const Id* ids, int64_t count, Shard* shards) {
  const VectorDivider<D32> divider(rule.narrow_divider);
  const V32 last_shard = hn::Set(D32(), rule.last_shard);
  const auto map = [&](const auto& compute_shard) HWY_ATTR {
    return MapNarrow(ids, count, rule.narrow_limit, shards,
                     [=](V32 id) HWY_ATTR { return hn::Min(compute_shard(id), last_shard); });
  };
  if (std::holds_alternative<BlockRule>(rule.kind)) {
    return map([=](V32 id) HWY_ATTR { return divider.Quotient(id); });
  }
  if (const auto* boundaries_rule = std::get_if<BoundariesRule>(&rule.kind)) {
    const uint64_t* boundaries = boundaries_rule->boundaries;
    const size_t shard_count = boundaries_rule->shard_count.divisor;
    return shard_count <= kMaxComparedShards && map([=](V32 id) HWY_ATTR {
             return CountBoundariesReached(boundaries, shard_count, id);
           });
  }
  if (rule.GetShardBitCount()) return map([=](V32 id) HWY_ATTR { return hn::And(id, last_shard); });
  return map([=](V32 id) HWY_ATTR { return divider.Remainder(id); });
}

// Computes the shard indices in doubles. Returns false if the target, the rule or the ids do not
// allow that.
template <class Id, class Shard>
bool ComputeShardIndicesWide([[maybe_unused]] const ShardRule& rule, [[maybe_unused]] const Id* ids,
                             [[maybe_unused]] int64_t count, [[maybe_unused]] Shard* shards) {
#if SPARSEPREP_HAS_256
  const VF last_shard = hn::Set(DF(), rule.last_shard);
  const auto map = [&](const auto& compute_shard) HWY_ATTR {
    return MapWide(ids, count, rule.in_range_limit, shards,
                   [=](VF id) HWY_ATTR { return hn::Min(compute_shard(id), last_shard); });
  };
  if (const auto* block = std::get_if<BlockRule>(&rule.kind)) {
    const DoubleDivider divider(block->rows_per_shard.divisor);
    return map([=](VF id) HWY_ATTR { return divider.Quotient(id); });
  }
  if (const auto* modulo = std::get_if<ModuloRule>(&rule.kind)) {
    const DoubleDivider divider(modulo->shard_count.divisor);
    return map([=](VF id) HWY_ATTR { return divider.Remainder(id); });
  }
  // These vectors have half as many lanes as the narrow ones.
  constexpr size_t kMaxShardCount = kMaxComparedShards / 2;
  const size_t last_boundary = rule.last_shard;
  if (last_boundary >= kMaxShardCount) return false;
  // Rounding changes only boundaries that exceed every id that MapWide accepts.
  double boundaries[kMaxShardCount];
  std::copy_n(std::get<BoundariesRule>(rule.kind).boundaries, last_boundary + 1, boundaries);
  return map([&](VF id) HWY_ATTR {
    VF reached = hn::Zero(DF());
    for (size_t shard = 1; shard <= last_boundary; ++shard) {
      const auto is_reached = hn::Ge(id, hn::Set(DF(), boundaries[shard]));
      reached = hn::Add(reached, hn::IfThenElseZero(is_reached, hn::Set(DF(), 1)));
    }
    return reached;
  });
#else
  return false;
#endif
}

// Writes `kField` of each id's ShardAssignment with the scalar rule, which accepts any id.
template <auto kField, class Id, class Out>
HWY_NOINLINE void AssignShardsScalar(const ShardRule& rule, IdType id_type,
                                     const Id* HWY_RESTRICT ids, int64_t count,
                                     Out* HWY_RESTRICT out) {
  const uint32_t last_shard = rule.last_shard;
  const auto assign_all = [&](const auto& kind) HWY_ATTR {
    ForEachWithPrefetch(ids, count, [&](int64_t i) HWY_ATTR {
      const int64_t id = ids[i];
      ShardAssignment assignment = kind.AssignShard(id, ToUnsignedId(id, id_type));
      assignment.shard = std::min(assignment.shard, last_shard);
      out[i] = static_cast<Out>(assignment.*kField);
    });
  };
  if (const auto* block = std::get_if<BlockRule>(&rule.kind)) return assign_all(BlockRule(*block));
  if (const auto* boundaries = std::get_if<BoundariesRule>(&rule.kind)) {
    return assign_all(*boundaries);
  }
  assign_all(ModuloRule(std::get<ModuloRule>(rule.kind)));
}

}  // namespace

ShardIndexStatus ComputeShardIndices(const KeyPlan& key, IdType id_type, ShardIndexStatus previous,
                                     Column ids, int64_t count, MutableShardColumn shards) {
  const ShardRule& rule = *key.shard_rule;
  return ids.Visit([&](const auto* in) HWY_ATTR {
    return shards.Visit([&](auto* out) HWY_ATTR {
      if (previous == ShardIndexStatus::kNarrow &&
          ComputeShardIndicesNarrow(rule, in, count, out)) {
        return previous;
      }
      if (rule.GetShardBitCount()) {
        MaskShardIndices(in, count, rule.last_shard, out);
        const bool rejected = key.reject_outside && !AreAllBelow(ids, count, *key.reject_outside);
        return rejected ? ShardIndexStatus::kRejected : ShardIndexStatus::kAccepted;
      }
      if (ComputeShardIndicesWide(rule, in, count, out)) {
        return std::max(previous, ShardIndexStatus::kInRange);
      }
      // Narrow ids also reach this point if there are few of them, or their rule has no vector
      // form.
      AssignShardsScalar<&ShardAssignment::shard>(rule, id_type, in, count, out);
      const auto are_all_below = [&](uint64_t limit) {
        return count == 0 || (static_cast<uint64_t>(in[0]) < limit &&
                              AreAllBelow(ids, count, static_cast<int64_t>(limit)));
      };
      if (are_all_below(rule.narrow_limit)) return previous;
      if (are_all_below(rule.in_range_limit)) return std::max(previous, ShardIndexStatus::kInRange);
      return key.reject_outside ? ShardIndexStatus::kRejected : ShardIndexStatus::kAccepted;
    });
  });
}

void RenumberIds(const ShardRule& rule, IdType id_type, Column ids, int64_t count, int64_t* out) {
  ids.Visit([&](const auto* in) HWY_ATTR {
    AssignShardsScalar<&ShardAssignment::id>(rule, id_type, in, count, out);
  });
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(ComputeShardIndices);
HWY_EXPORT(RenumberIds);

ShardIndexStatus ComputeShardIndices(const KeyPlan& key, IdType id_type, ShardIndexStatus previous,
                                     Column ids, int64_t count, MutableShardColumn shards) {
  return HWY_DYNAMIC_DISPATCH(ComputeShardIndices)(key, id_type, previous, ids, count, shards);
}

void RenumberIds(const ShardRule& rule, IdType id_type, Column ids, int64_t count, int64_t* out) {
  HWY_DYNAMIC_DISPATCH(RenumberIds)(rule, id_type, ids, count, out);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
