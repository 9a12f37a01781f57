// The kernels for EncodeJob. A hash table finds each id's smallest index, whatever the order of the
// threads, and a prefix sum numbers those first occurrences.
#pragma once

#include <cstdint>

#include "core/cuda/jobs.h"
#include "core/cuda/kernels/primitives.h"
#include "core/cuda/kernels/seeded_hash.h"

namespace sparseprep::cuda {

inline constexpr int32_t kEmptySlot = INT32_MAX;
inline constexpr uint32_t kSlotsPerId = 2;

// Inserts the id at `index` of `ids` into a linear-probing table of indices, and returns its slot.
SP_DEVICE inline uint32_t InsertId(const HashSeed& seed, Column ids, int32_t index, int32_t* table,
                                   uint32_t slot_count) {
  const int64_t id = ids[index];
  auto slot = static_cast<uint32_t>((HashWords(seed, id, 0, 0) >> 32) * slot_count >> 32);
  for (;; slot = slot + 1 == slot_count ? 0 : slot + 1) {
    // A slot never changes to another id's index, so a stale value is harmless.
    int32_t occupant = *static_cast<volatile int32_t*>(table + slot);
    if (occupant == kEmptySlot) occupant = AtomicCompareAndSwap(table + slot, kEmptySlot, index);
    if (occupant == kEmptySlot) return slot;
    if (ids[occupant] != id) continue;
    if (index < occupant) AtomicMin(table + slot, index);
    return slot;
  }
}

template <class System>
void Execute(System& system, const EncodeJob& job) {
  const ChunkList rows = job.rows;
  const RangeLookup chunk_of_id =
      MakeRangeLookup(system, rows.first_ids, rows.chunk_count, rows.id_count);
  // The chunks' tables are consecutive.
  auto* tables = AllocateScratch<int32_t>(system, int64_t{rows.id_count} * kSlotsPerId);
  system.ForEach(rows.id_count, [=] SP_DEVICE(int32_t index) {
    for (uint32_t i = 0; i < kSlotsPerId; ++i) tables[index * kSlotsPerId + i] = kEmptySlot;
  });
  auto* slots = AllocateScratch<uint32_t>(system, rows.id_count);
  system.ForEach(rows.id_count, [=] SP_DEVICE(int32_t index) {
    const int32_t chunk = chunk_of_id(index);
    const int32_t first_id = rows.first_ids[chunk];
    const uint32_t first_slot = first_id * kSlotsPerId;
    slots[index] = first_slot + InsertId(job.seed, rows.chunks[chunk].source->ids, index - first_id,
                                         tables + first_slot,
                                         (rows.first_ids[chunk + 1] - first_id) * kSlotsPerId);
  });

  const int32_t* distinct_before =
      ComputePrefixSums<int32_t>(system, rows.id_count, [=] SP_DEVICE(int32_t index) {
        return rows.first_ids[chunk_of_id(index)] + tables[slots[index]] == index ? 1 : 0;
      });
  system.ForEach(rows.id_count, [=] SP_DEVICE(int32_t index) {
    const int32_t first_id = rows.first_ids[chunk_of_id(index)];
    const int32_t first_index = tables[slots[index]];
    const int32_t rank = distinct_before[first_id + first_index];
    job.codes[index] = rank - distinct_before[first_id];
    if (first_id + first_index == index) job.first_indices[rank] = first_index;
  });
  system.ForEach(rows.chunk_count, [=] SP_DEVICE(int32_t chunk) {
    job.distinct_ends[chunk] = distinct_before[rows.first_ids[chunk + 1]];
  });
}

}  // namespace sparseprep::cuda
