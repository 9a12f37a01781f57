// Checks that the values of any number of arrays are in range, with no branch on any value.
#if defined(SPARSEPREP_RANGE_CHECKER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEPREP_RANGE_CHECKER_INL_H_
#undef SPARSEPREP_RANGE_CHECKER_INL_H_
#else
#define SPARSEPREP_RANGE_CHECKER_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {

template <class T>
class RangeChecker {
 public:
  HWY_INLINE RangeChecker() : lane_signs_(hn::Zero(Tag())) {}

  // Checks `count` values against [0, limit).
  HWY_INLINE void Add(const T* values, int64_t count, int64_t limit) {
    // A value is out of range if and only if it, or `limit - 1 - value`, has its sign bit set.
    const auto last =
        static_cast<Bits>(std::min<int64_t>(limit - 1, std::numeric_limits<T>::max()));
    const auto* bits = reinterpret_cast<const Bits*>(values);
    const Tag d;
    const int64_t lanes = hn::Lanes(d);
    if (count < lanes) {
      for (int64_t i = 0; i < count; ++i) signs_ |= bits[i] | (last - bits[i]);
      return;
    }
    const auto add_two_vectors = [&](int64_t first_index, int64_t second_index) HWY_ATTR {
      const auto first = hn::LoadU(d, bits + first_index);
      const auto second = hn::LoadU(d, bits + second_index);
      const auto margins =
          hn::Or(hn::Sub(hn::Set(d, last), first), hn::Sub(hn::Set(d, last), second));
      lane_signs_ = hn::Or(lane_signs_, hn::Or(hn::Or(first, second), margins));
    };
    int64_t i = 0;
    for (; i + 2 * lanes < count; i += 2 * lanes) {
      PrefetchAhead(bits + i, 2 * lanes);
      add_two_vectors(i, i + lanes);
    }
    // The last vectors may overlap earlier ones.
    PrefetchAhead(bits + i, 2 * lanes);
    add_two_vectors(std::min(i, count - lanes), count - lanes);
  }

  HWY_INLINE bool AreAllInRange() const {
    const Tag d;
    return static_cast<T>(signs_) >= 0 &&
           hn::AllTrue(d, hn::Eq(hn::ShiftRight<8 * sizeof(T) - 1>(lane_signs_), hn::Zero(d)));
  }

 private:
  using Bits = std::make_unsigned_t<T>;
  using Tag = hn::ScalableTag<Bits>;

  hn::Vec<Tag> lane_signs_;
  Bits signs_ = 0;
};

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SPARSEPREP_RANGE_CHECKER_INL_H_
