#include "service/codec/tensor/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "service/codec/tensor/convert.cc"
#include "hwy/foreach_target.h"

#include "core/base/prefetch.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

template <class From, class To>
size_t ConvertVectorized(const char* /*source*/, size_t /*count*/, To* /*destination*/,
                         StoreMode /*store_mode*/) {
  return 0;
}

#else

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE hn::Vec<D> LoadBytes(D d, const char* bytes) {
  const hn::Repartition<uint8_t, D> d8;
  return hn::BitCast(d, hn::LoadU(d8, reinterpret_cast<const uint8_t*>(bytes)));
}

// Returns a vector of T with the low bits of the same number of From elements. ORs the biased
// elements into `overflow_bits`, whose bits above the width of To stay zero if all elements fit.
template <class T, class From, class To, class OverflowVector>
HWY_INLINE auto LoadLowBits(const char* source, OverflowVector& overflow_bits) {
  const hn::ScalableTag<T> d;
  if constexpr (sizeof(T) == sizeof(From)) {
    constexpr T kBias = std::is_signed_v<To> ? T{1} << (8 * sizeof(To) - 1) : 0;
    const auto values = LoadBytes(d, source);
    overflow_bits = hn::Or(overflow_bits, hn::Add(values, hn::Set(d, kBias)));
    return values;
  } else {
    using Wide = hwy::MakeWide<T>;
    const size_t half_bytes = hn::Lanes(d) / 2 * sizeof(From);
    const auto first = hn::BitCast(d, LoadLowBits<Wide, From, To>(source, overflow_bits));
    const auto second =
        hn::BitCast(d, LoadLowBits<Wide, From, To>(source + half_bytes, overflow_bits));
    return hn::ConcatEven(d, second, first);
  }
}

template <class D>
HWY_INLINE void StoreVector(hn::Vec<D> values, D d, hn::TFromD<D>* destination,
                            StoreMode store_mode) {
  if (store_mode == StoreMode::kNonTemporal) {
    hn::Stream(values, d, destination);
  } else {
    hn::Store(values, d, destination);
  }
}

template <class From, class To>
size_t NarrowElements(const char* source, size_t count, To* destination, StoreMode store_mode) {
  using Bits = std::make_unsigned_t<To>;
  const hn::ScalableTag<Bits> d;
  const hn::ScalableTag<std::make_unsigned_t<From>> wide;
  const size_t lanes = hn::Lanes(d);
  size_t converted = 0;
  while (count - converted >= lanes) {
    const size_t end =
        converted + std::min(kOverflowCheckBlockSize, (count - converted) / lanes * lanes);
    auto overflow_bits = hn::Zero(wide);
    for (size_t i = converted; i < end; i += lanes) {
      const char* bytes = source + i * sizeof(From);
      PrefetchAhead(bytes, lanes * sizeof(From));
      StoreVector(LoadLowBits<Bits, From, To>(bytes, overflow_bits), d,
                  reinterpret_cast<Bits*>(destination + i), store_mode);
    }
    if (!hn::AllTrue(wide, hn::Eq(hn::ShiftRight<8 * sizeof(To)>(overflow_bits), hn::Zero(wide)))) {
      break;
    }
    converted = end;
  }
  return converted;
}

template <class From, class To>
size_t WidenElements(const char* source, size_t count, To* destination, StoreMode store_mode) {
  const hn::ScalableTag<To> d;
  const hn::Rebind<From, decltype(d)> narrow;
  size_t converted = 0;
  for (; count - converted >= hn::Lanes(d); converted += hn::Lanes(d)) {
    const auto values = LoadBytes(narrow, source + converted * sizeof(From));
    if constexpr (std::is_same_v<From, To>) {
      StoreVector(values, d, destination + converted, store_mode);
    } else {
      StoreVector(hn::PromoteTo(d, values), d, destination + converted, store_mode);
    }
  }
  return converted;
}

template <class From, class To>
size_t ConvertVectorized(const char* source, size_t count, To* destination, StoreMode store_mode) {
  constexpr size_t kCacheLineBytes = 64;
  size_t converted = 0;
  for (; converted < count &&
         reinterpret_cast<uintptr_t>(destination + converted) % kCacheLineBytes != 0;
       ++converted) {
    const auto value = LoadUnaligned<From>(source + converted * sizeof(From));
    if (!std::in_range<To>(value)) return converted;
    destination[converted] = static_cast<To>(value);
  }
  source += converted * sizeof(From);
  if constexpr (sizeof(From) > sizeof(To)) {
    converted +=
        NarrowElements<From>(source, count - converted, destination + converted, store_mode);
  } else {
    converted +=
        WidenElements<From>(source, count - converted, destination + converted, store_mode);
  }
  if (store_mode == StoreMode::kNonTemporal) hwy::FlushStream();
  return converted;
}

#endif  // HWY_TARGET == HWY_SCALAR

}  // namespace

const ConvertKernels& GetKernels() {
  static constexpr ConvertKernels kKernels{.narrow_ids = ConvertVectorized<int64_t>,
                                           .widen_ids = ConvertVectorized<int32_t>,
                                           .narrow_lengths = ConvertVectorized<int32_t>,
                                           .widen_lengths = ConvertVectorized<uint8_t>,
                                           .copy = ConvertVectorized<uint8_t>};
  return kKernels;
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(GetKernels);

const ConvertKernels& GetActiveConvertKernels() { return HWY_DYNAMIC_DISPATCH(GetKernels)(); }

}  // namespace sparseprep
#endif  // HWY_ONCE
