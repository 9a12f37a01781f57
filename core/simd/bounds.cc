#include "core/simd/bounds.h"

#include <algorithm>
#include <bit>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/bounds.cc"
#include "hwy/foreach_target.h"

#include "core/simd/compress-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

int64_t CountOutOfBounds(BoundsRule bounds, Column ids, int64_t count) {
  return ids.Visit([&](const auto* in) HWY_ATTR {
    int64_t out_of_bounds_count = 0;
    for (int64_t i = 0; i < count; ++i) out_of_bounds_count += !bounds.Contains(in[i]);
    return out_of_bounds_count;
  });
}

int64_t ZeroOutOfBounds(BoundsRule bounds, Column ids, int64_t count, MutableColumn out) {
  return ids.Visit([=]<class Id>(const Id* HWY_RESTRICT in) HWY_ATTR {
    Id* HWY_RESTRICT to = static_cast<Id*>(out.address());
    int64_t out_of_bounds_count = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Id id = in[i];
      to[i] = bounds.Contains(id) ? id : 0;
      out_of_bounds_count += !bounds.Contains(id);
    }
    return out_of_bounds_count;
  });
}

int64_t DropOutOfBounds(BoundsRule bounds, Column ids, int64_t count, MutableColumn out,
                        uint16_t* dropped_indices) {
  return ids.Visit([=]<class Id>(const Id* HWY_RESTRICT in) HWY_ATTR {
    Id* HWY_RESTRICT to = static_cast<Id*>(out.address());
    int64_t out_of_bounds_count = 0;
    int64_t i = 0;
#if SPARSEPREP_HAS_COMPRESS
    const hn::ScalableTag<Id> d;
    const auto last = hn::Set(d, static_cast<Id>(std::min<int64_t>(
                                     bounds.row_count - 1, std::numeric_limits<Id>::max())));
    // The dropped indices are listed once for each group, which mispredicts fewer branches.
    constexpr int64_t kGroupSize = 64;
    for (; i + kGroupSize <= count; i += kGroupSize) {
      Id* next = to + i - out_of_bounds_count;
      uint64_t dropped_bits = 0;
      for (size_t lane = 0; lane < kGroupSize; lane += hn::Lanes(d)) {
        const auto vector = hn::LoadU(d, in + i + lane);
        const auto is_dropped = hn::Or(hn::Lt(vector, hn::Zero(d)), hn::Gt(vector, last));
        next += StoreKeptLanes(d, vector, hn::Not(is_dropped), next);
        dropped_bits |= uint64_t{is_dropped.raw} << lane;
      }
      for (; dropped_bits != 0; dropped_bits &= dropped_bits - 1) {
        dropped_indices[out_of_bounds_count++] =
            static_cast<uint16_t>(i + std::countr_zero(dropped_bits));
      }
    }
#endif
    // The loop is branchless: it writes to both outputs for every id, and advances only one.
    for (; i < count; ++i) {
      const Id id = in[i];
      to[i - out_of_bounds_count] = id;
      dropped_indices[out_of_bounds_count] = static_cast<uint16_t>(i);
      out_of_bounds_count += !bounds.Contains(id);
    }
    return out_of_bounds_count;
  });
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(CountOutOfBounds);
HWY_EXPORT(ZeroOutOfBounds);
HWY_EXPORT(DropOutOfBounds);

int64_t CountOutOfBounds(const BoundsRule& bounds, Column ids, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(CountOutOfBounds)(bounds, ids, count);
}

int64_t ZeroOutOfBounds(const BoundsRule& bounds, Column ids, int64_t count, MutableColumn out) {
  return HWY_DYNAMIC_DISPATCH(ZeroOutOfBounds)(bounds, ids, count, out);
}

int64_t DropOutOfBounds(const BoundsRule& bounds, Column ids, int64_t count, MutableColumn out,
                        uint16_t* dropped_indices) {
  return HWY_DYNAMIC_DISPATCH(DropOutOfBounds)(bounds, ids, count, out, dropped_indices);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
