// The steps that every partition method applies to an id: load it, apply its key's rules, and write
// its outputs.
#pragma once

#include <cstdint>

#include "core/cuda/jobs.h"
#include "core/cuda/kernels/primitives.h"

namespace sparseprep::cuda {

// The shard of a dropped id.
inline constexpr int32_t kNoShard = -1;

// Ids of one chunk that one thread processes together. Their loads overlap, and they share each
// branch on the job's options.
template <int kSize>
struct IdBatch {
  // Each id's index among the job's ids, its index in its source, and its row.
  int32_t indices[kSize];
  int32_t source_indices[kSize];
  int32_t rows[kSize];

  int64_t ids[kSize];
  // An index into the key's destinations, or kNoShard.
  int32_t shards[kSize];
};

template <class T, int kSize, class Value>
SP_DEVICE void LoadElements(const void* column, const int32_t (&indices)[kSize],
                            Value (&values)[kSize]) {
  SP_UNROLL
  for (int i = 0; i < kSize; ++i)
    values[i] = LoadReadOnly(static_cast<const T*>(column) + indices[i]);
}

template <int kSize>
SP_DEVICE void LoadIds(Column ids, IdBatch<kSize>& batch) {
  if (ids.wide()) {
    LoadElements<int64_t>(ids.address(), batch.source_indices, batch.ids);
  } else {
    LoadElements<int32_t>(ids.address(), batch.source_indices, batch.ids);
  }
}

// Applies one key's rules.
class IdProcessor {
 public:
  // If `status` is set, it receives the ids that are rejected or zeroed.
  SP_DEVICE IdProcessor(const PartitionJob& job, int32_t key, KernelStatus* status)
      : rules_(job.keys[key]),
        narrow_(rules_.narrow),
        has_id_rules_(rules_.keep_mask != nullptr || rules_.bounds != nullptr ||
                      rules_.hash_count > 0),
        keep_ids_(rules_.keep_ids),
        id_type_(job.id_type),
        key_(key),
        status_(status) {}

  // Sets the shards and the new ids of `batch`. An id whose index is at least `end_index` gets
  // kNoShard.
  template <int kSize>
  SP_DEVICE void Process(IdBatch<kSize>& batch, int32_t end_index) const {
    SP_UNROLL
    for (int i = 0; i < kSize; ++i) {
      // An index past the end of the job may have wrapped around.
      const bool is_in_range =
          static_cast<uint32_t>(batch.indices[i]) < static_cast<uint32_t>(end_index);
      batch.shards[i] = is_in_range ? 0 : kNoShard;
    }
    if (has_id_rules_) {
      ApplyFilters(batch);
      ApplyHashes(batch);
    }
    bool all_narrow = true;
    SP_UNROLL
    for (int i = 0; i < kSize; ++i)
      all_narrow &= static_cast<uint64_t>(batch.ids[i]) < narrow_.limit;
    if (all_narrow) {
      // kNoShard has every bit set.
      SP_UNROLL
      for (int i = 0; i < kSize; ++i) batch.shards[i] |= ApplyNarrowRule(batch.ids[i]);
      return;
    }
    SP_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if (batch.shards[i] != kNoShard) batch.shards[i] = ApplyShardRule(batch.ids[i]);
    }
  }

 private:
  template <int kSize>
  SP_DEVICE void ApplyFilters(IdBatch<kSize>& batch) const {
    if (const uint8_t* mask = rules_.keep_mask) {
      SP_UNROLL
      for (int i = 0; i < kSize; ++i) {
        if (batch.shards[i] != kNoShard && mask[batch.indices[i] - rules_.first_id] == 0) {
          batch.shards[i] = kNoShard;
        }
      }
    }
    if (rules_.bounds == nullptr) return;
    const BoundsRule bounds = *rules_.bounds;
    SP_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if (batch.shards[i] == kNoShard || bounds.Contains(batch.ids[i])) continue;
      batch.ids[i] = 0;
      if (bounds.on_error == Bounds::OnError::kDrop) {
        batch.shards[i] = kNoShard;
      } else if (bounds.on_error == Bounds::OnError::kReject) {
        RecordRejection();
      } else if (status_ != nullptr) {
        AtomicAdd(&status_->ids_zeroed, 1);
      }
    }
  }

  template <int kSize>
  SP_DEVICE void ApplyHashes(IdBatch<kSize>& batch) const {
    const auto apply = [&](const auto& hash) {
      SP_UNROLL
      for (int i = 0; i < kSize; ++i) batch.ids[i] = hash(batch.ids[i]);
    };
    SP_NO_UNROLL
    for (int32_t i = 0; i < rules_.hash_count; ++i) {
      const DeviceHashRule hash = rules_.hashes[i];
      hash.mix != nullptr ? apply(*hash.mix) : apply(*hash.modulo);
    }
  }

  SP_DEVICE int32_t ApplyNarrowRule(int64_t& id) const {
    if (narrow_.kind == NarrowRule::Kind::kIdentity) return 0;
    const uint32_t quotient = narrow_.divider.Quotient(static_cast<uint32_t>(id));
    const uint32_t remainder = static_cast<uint32_t>(id) - quotient * narrow_.divider.divisor;
    const bool is_block = narrow_.kind == NarrowRule::Kind::kBlock;
    if (!keep_ids_) id = is_block ? remainder : quotient;
    return static_cast<int32_t>(is_block ? quotient : remainder);
  }

  SP_DEVICE int32_t ApplyShardRule(int64_t& id) const {
    const KeyRules& key = rules_;
    if (key.table != nullptr && !key.table->Contains(id)) RecordRejection();

    const uint64_t unsigned_id = ToUnsignedId(id, id_type_);
    ShardAssignment assignment{0, id};
    if (key.block != nullptr) {
      assignment = key.block->AssignShard(id, unsigned_id);
    } else if (key.modulo != nullptr) {
      assignment = key.modulo->AssignShard(id, unsigned_id);
    } else if (key.boundaries != nullptr) {
      assignment = key.boundaries->AssignShard(id, unsigned_id);
    }
    if (!keep_ids_) id = assignment.id;
    return static_cast<int32_t>(assignment.shard);
  }

  SP_DEVICE void RecordRejection() const {
    if (status_ != nullptr) AtomicMin(&status_->first_rejected_key, key_);
  }

  const KeyRules& rules_;
  const NarrowRule narrow_;
  const bool has_id_rules_;
  const bool keep_ids_;
  const IdType id_type_;
  const int32_t key_;
  KernelStatus* const status_;
};

// Writes the ids that have a shard, with their weights and per-id outputs.
struct OutputWriter {
  static_assert(kPerIdOutputCount == 2, "write the new output in Write");

  // `get_first_index(row)` returns the index of a row's first id.
  template <int kSize, class GetFirstIndex>
  SP_DEVICE void Write(const IdBatch<kSize>& batch, const int32_t (&output_indices)[kSize],
                       const Source& source, const GetFirstIndex& get_first_index) const {
    const auto for_each_kept = [&](const auto& write) {
      SP_UNROLL
      for (int i = 0; i < kSize; ++i) {
        if (batch.shards[i] != kNoShard) write(i);
      }
    };
    if (out.values.wide()) {
      auto* values = static_cast<int64_t*>(out.values.address());
      for_each_kept([&](int i) { values[output_indices[i]] = batch.ids[i]; });
    } else if (auto* values = static_cast<int32_t*>(out.values.address())) {
      for_each_kept([&](int i) { values[output_indices[i]] = static_cast<int32_t>(batch.ids[i]); });
    }
    // The other columns have 32 bits on the device.
    if (auto* weights = static_cast<int32_t*>(out.weights.address())) {
      int32_t bits[kSize];
      LoadElements<int32_t>(source.weights.address(), batch.source_indices, bits);
      for_each_kept([&](int i) { weights[output_indices[i]] = bits[i]; });
    }
    if (auto* positions = static_cast<int32_t*>(out.positions.address())) {
      for_each_kept([&](int i) {
        positions[output_indices[i]] =
            CountKeptBefore(batch.indices[i]) - CountKeptBefore(get_first_index(batch.rows[i]));
      });
    }
    if (auto* permutation = static_cast<int32_t*>(out.permutation.address())) {
      for_each_kept(
          [&](int i) { permutation[CountKeptBefore(batch.indices[i])] = output_indices[i]; });
    }
  }

  SP_DEVICE int32_t CountKeptBefore(int32_t index) const {
    return kept_before != nullptr ? kept_before[index] : index;
  }

  Outputs out;
  // The number of kept ids before each id. Null unless ids are dropped and a per-id output needs
  // it.
  const int32_t* kept_before;
};

}  // namespace sparseprep::cuda
