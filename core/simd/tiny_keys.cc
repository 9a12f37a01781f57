#include "core/simd/tiny_keys.h"

#include <algorithm>
#include <variant>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/tiny_keys.cc"
#include "hwy/foreach_target.h"

#include "core/simd/range_checker-inl.h"
#include "core/simd/wide-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {
namespace {

// Returns false if the target, the ids or their count do not allow vector arithmetic.
template <class Id, class Out>
HWY_INLINE bool ConvertBlockIds([[maybe_unused]] const ShardRule& rule,
                                [[maybe_unused]] const Id* ids, [[maybe_unused]] int64_t count,
                                [[maybe_unused]] Out* out) {
  if constexpr (sizeof(Out) == 4) {
    const VectorDivider<D32> divider(rule.narrow_divider);
    const V32 shard_count = hn::Set(D32(), rule.last_shard + 1);
    return MapNarrow(ids, count, rule.narrow_limit, out, [=](V32 id) HWY_ATTR {
      const V32 shard = divider.Quotient(id);
      return hn::Add(hn::Mul(divider.Remainder(id, shard), shard_count), shard);
    });
  }
#if SPARSEPREP_HAS_256
  if constexpr (sizeof(Id) == 8 && sizeof(Out) == 8) {
    const DoubleDivider divider(std::get<BlockRule>(rule.kind).rows_per_shard.divisor);
    const VF shard_count = hn::Set(DF(), rule.last_shard + 1);
    return MapWide(ids, count, rule.in_range_limit, out, [=](VF id) HWY_ATTR {
      return hn::MulAdd(divider.Remainder(id), shard_count, divider.Quotient(id));
    });
  }
#endif
  return false;
}

template <class Id, class Out>
HWY_INLINE bool ConvertIds(const ShardRule& rule, const Id* HWY_RESTRICT ids, int64_t count,
                           Out* HWY_RESTRICT out) {
  const auto convert_scalar = [&](const auto kind) HWY_ATTR {
    const uint64_t shard_count = rule.last_shard + 1;
    const uint64_t limit = rule.in_range_limit;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t id = ids[i];
      if (static_cast<uint64_t>(id) >= limit) return false;
      const ShardAssignment assignment = kind.AssignShard(id, id);
      out[i] = static_cast<Out>(assignment.id * shard_count + assignment.shard);
    }
    return true;
  };
  const auto* block = std::get_if<BlockRule>(&rule.kind);
  if (block == nullptr) return convert_scalar(std::get<BoundariesRule>(rule.kind));
  return ConvertBlockIds(rule, ids, count, out) || convert_scalar(*block);
}

// Accumulates the bitwise OR of lengths over all keys, so that each key needs only its sum.
class LengthChecker {
 public:
  HWY_INLINE LengthChecker() : lane_bits_(hn::Zero(Tag())) {}

  // Returns the sum of `lengths`, modulo 2^32.
  HWY_INLINE uint32_t SumLengths(const uint32_t* lengths, int64_t row_count) {
    uint32_t sum = 0;
    int64_t row = 0;
    if (row_count >= kVectorLanes) {
      auto sums = hn::Zero(Tag());
#pragma GCC unroll 2
      for (; row + kVectorLanes <= row_count; row += kVectorLanes) {
        PrefetchAhead(lengths + row, 1);
        const auto next = hn::LoadU(Tag(), lengths + row);
        sums = hn::Add(sums, next);
        lane_bits_ = hn::Or(lane_bits_, next);
      }
      sum = hn::GetLane(hn::SumOfLanes(Tag(), sums));
    }
    for (; row < row_count; ++row) {
      sum += lengths[row];
      bits_ |= lengths[row];
    }
    return sum;
  }

  // Returns whether no length was negative and no sum of `row_count` lengths wrapped.
  HWY_INLINE bool AreSumsExact(int64_t row_count) const {
    const int64_t bound = std::max(bits_, hn::GetLane(hn::MaxOfLanes(Tag(), lane_bits_)));
    return bound * row_count <= INT32_MAX;
  }

 private:
  using Tag = hn::CappedTag<uint32_t, 8>;
  static constexpr int64_t kVectorLanes = hn::MaxLanes(Tag());

  hn::Vec<Tag> lane_bits_;
  uint32_t bits_ = 0;
};

template <class Id>
bool CheckKeys(const int32_t* lengths, int64_t row_count, const Id* ids, int64_t id_count,
               std::span<const int64_t> limits) {
  LengthChecker length_checker;
  RangeChecker<Id> range_checker;
  for (const int64_t limit : limits) {
    const int64_t count =
        length_checker.SumLengths(reinterpret_cast<const uint32_t*>(lengths), row_count);
    if (count > id_count) return false;
    if (limit != kNoIdLimit) range_checker.Add(ids, count, limit);
    lengths += row_count;
    ids += count;
    id_count -= count;
  }
  return id_count == 0 && length_checker.AreSumsExact(row_count) && range_checker.AreAllInRange();
}

}  // namespace

bool ConvertToModuloIds(const ShardRule& rule, Column ids, int64_t count, MutableColumn out) {
  return ids.Visit([&](const auto* in) HWY_ATTR {
    return out.Visit([&](auto* to) HWY_ATTR { return ConvertIds(rule, in, count, to); });
  });
}

bool CheckLengthsAndIds(const int32_t* lengths, int64_t row_count, Column ids, int64_t id_count,
                        std::span<const int64_t> limits) {
  return ids.Visit([&](const auto* typed)
                       HWY_ATTR { return CheckKeys(lengths, row_count, typed, id_count, limits); });
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(ConvertToModuloIds);
HWY_EXPORT(CheckLengthsAndIds);

bool ConvertToModuloIds(const ShardRule& rule, Column ids, int64_t count, MutableColumn out) {
  return HWY_DYNAMIC_DISPATCH(ConvertToModuloIds)(rule, ids, count, out);
}

bool CheckLengthsAndIds(const int32_t* lengths, int64_t row_count, Column ids, int64_t id_count,
                        std::span<const int64_t> limits) {
  return HWY_DYNAMIC_DISPATCH(CheckLengthsAndIds)(lengths, row_count, ids, id_count, limits);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
