#include "core/simd/hash.h"

#include <variant>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd/hash.cc"
#include "hwy/foreach_target.h"

#include "core/simd/wide-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sparseprep::HWY_NAMESPACE {
namespace {

// Each HashVectors overload hashes into a table of at most 2^31 rows with vector instructions. It
// returns false if the caller must use the scalar path instead.

template <class Id>
bool HashVectors(const ModuloHash& hash, const Id* ids, int64_t count, int32_t* out) {
  const VectorDivider<D32> divider(hash.narrow_divider);
  const V32 first_row = hn::Set(D32(), static_cast<uint32_t>(hash.first_row));
  return MapNarrow(ids, count, uint64_t{1} << 32, out,
                   [&](V32 id) HWY_ATTR { return hn::Add(divider.Remainder(id), first_row); });
}

#if SPARSEPREP_HAS_256

// The vector form of MixHash, for `kVectorCount` vectors of results. Each step is applied to all
// ids before the next, because a single chain of multiplications would leave the processor idle.
template <int kVectorCount, class Id>
HWY_INLINE void MixVectors(const MixHash& hash, const Id* ids, int32_t* out) {
  const V64 row_count = hn::Set(D64(), hash.row_count);
  V64 lanes[2 * kVectorCount];
  for (V64& bits : lanes) {
    bits = hn::Xor(SwapHalves(LoadWide(ids)), hn::Set(D64(), hash.key));
    bits = MultiplyByConstant<MixHash::kMultiplier>(
        hn::Xor(bits, hn::Xor(hn::RotateRight<15>(bits), hn::RotateRight<40>(bits))));
    ids += kLanes / 2;
  }
  for (V64& bits : lanes) {
    bits = MultiplyByConstant<MixHash::kMultiplier>(
        hn::Xor(bits, hn::Add(hn::ShiftRight<35>(bits), hn::Set(D64(), 8))));
  }
  for (V64& bits : lanes) bits = hn::Xor(bits, hn::ShiftRight<28>(bits));
  // The result is in the high half of each 64-bit lane.
  const auto scale = [row_count](V64 bits) HWY_ATTR {
    const V64 carry = hn::ShiftRight<32>(MulLowHalves(bits, row_count));
    return hn::BitCast(D32(), hn::Add(MulLowHalves(SwapHalves(bits), row_count), carry));
  };
  for (int i = 0; i < kVectorCount; ++i) {
    const V32 rows = hn::ConcatOdd(D32(), scale(lanes[2 * i + 1]), scale(lanes[2 * i]));
    hn::StoreU(hn::Add(rows, hn::Set(D32(), static_cast<uint32_t>(hash.first_row))), D32(),
               reinterpret_cast<uint32_t*>(out + i * kLanes));
  }
}

template <int kVectorCount, class Id>
bool TryMixGroups(const MixHash hash, const Id* ids, int64_t count, int32_t* out) {
  if (count < kVectorCount * kLanes) return false;
  ForEachVector(count, kVectorCount * kLanes, [&](int64_t i) HWY_ATTR {
    PrefetchAhead(ids + i, kVectorCount * kLanes);
    MixVectors<kVectorCount>(hash, ids + i, out + i);
  });
  return true;
}

template <class Id>
bool HashVectors(const MixHash& hash, const Id* ids, int64_t count, int32_t* out) {
  // The ids of a group take a quarter of the vector registers.
  constexpr int kVectorCount = kLanes / 4;
  return TryMixGroups<kVectorCount>(hash, ids, count, out) ||
         TryMixGroups<1>(hash, ids, count, out);
}

#else

// Two lanes of emulated 64-bit products are slower than the scalar multiplier.
template <class Id>
bool HashVectors(const MixHash& /*hash*/, const Id* /*ids*/, int64_t /*count*/, int32_t* /*out*/) {
  return false;
}

#endif  // SPARSEPREP_HAS_256

template <class Rule, class Id, class Out>
void HashScalars(const Rule hash, const Id* HWY_RESTRICT ids, int64_t count,
                 Out* HWY_RESTRICT out) {
  ForEachWithPrefetch(ids, count,
                      [&](int64_t i) HWY_ATTR { out[i] = static_cast<Out>(hash(ids[i])); });
}

template <class Rule>
Column HashWithRule(const Rule& hash, Column ids, int64_t count, int64_t* buffer) {
  return ids.Visit([&](const auto* in) HWY_ATTR {
    if (HasWideResults(hash)) {
      HashScalars(hash, in, count, buffer);
      return Column(buffer);
    }
    auto* narrow = reinterpret_cast<int32_t*>(buffer);
    if (!HashVectors(hash, in, count, narrow)) HashScalars(hash, in, count, narrow);
    return Column(narrow);
  });
}

}  // namespace

Column HashIds(const HashRule& rule, Column ids, int64_t count, int64_t* buffer) {
  if (const auto* mix = std::get_if<MixHash>(&rule)) return HashWithRule(*mix, ids, count, buffer);
  return HashWithRule(std::get<ModuloHash>(rule), ids, count, buffer);
}

}  // namespace sparseprep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sparseprep {

HWY_EXPORT(HashIds);

Column HashIds(const HashRule& rule, Column ids, int64_t count, int64_t* buffer) {
  return HWY_DYNAMIC_DISPATCH(HashIds)(rule, ids, count, buffer);
}

}  // namespace sparseprep
#endif  // HWY_ONCE
