#include "core/cpu/coalesce.h"

#include <algorithm>
#include <variant>

#include "core/base/thread_pool.h"
#include "core/cpu/id_reader.h"
#include "core/simd/rows.h"
#include "core/simd/tiny_keys.h"

namespace sparseprep {
namespace {

// For a larger key, the extra pass over its ids costs more than coalescing saves.
constexpr int64_t kMaxTinyKeyIds = 1024;
constexpr int64_t kMaxTinyKeyRows = 512;
static_assert(kMaxTinyKeyIds <= kTileSize);
// A run is one task, and its size is in ids plus rows.
constexpr int64_t kMaxRunSize = 1 << 15;
constexpr size_t kMinRunKeys = 3;

bool HasModuloRule(const KeyPlan& plan) {
  return std::holds_alternative<ModuloRule>(plan.shard_rule->kind);
}

// `max_local_id` is the largest shard-local id that ConvertToModuloIds can convert.
bool CanCoalesce(const KeyOutput& key_output, int64_t max_local_id) {
  const KeyPlan& plan = *key_output.plan;
  if (key_output.extent.id_count > kMaxTinyKeyIds || key_output.extent.row_count == 0 ||
      key_output.extent.row_count > kMaxTinyKeyRows || !plan.shard_rule ||
      !plan.placement.empty() || plan.keep_ids) {
    return false;
  }
  return HasModuloRule(plan) ? !plan.shard_rule->ReadsIdsAsUnsigned()
                             : plan.max_id && *plan.max_id <= max_local_id;
}

bool IsStoredContiguously(const KeyOutput& key_output) {
  return key_output.chunks.size() == 1 && key_output.chunks[0].is_contiguous();
}

bool IsStoredAfter(const RowChunk& chunk, const RowChunk& previous) {
  return chunk.source == previous.source &&
         chunk.first_id == previous.first_id + previous.physical_id_count &&
         chunk.lengths == previous.lengths + previous.physical_row_count;
}

// Checks a key's ids after its id rules, and writes their modulo ids to `out` unless it is null.
bool WriteModuloIds(const KeyPlan& plan, Column ids, int64_t count, MutableColumn out) {
  if (!HasModuloRule(plan)) return ConvertToModuloIds(*plan.shard_rule, ids, count, out);
  if (out) Convert(ids, count, out);
  return !plan.reject_outside || AreAllBelow(ids, count, *plan.reject_outside);
}

bool ReadModuloIds(const KeyOutput& key_output, bool wide_input, MutableColumn out) {
  const KeyPlan& plan = *key_output.plan;
  const int64_t count = key_output.extent.id_count;
  if (count == 0) return true;
  if (IsStoredContiguously(key_output) && !plan.bounds && plan.hashes.empty()) {
    const RowChunk& chunk = key_output.chunks[0];
    return WriteModuloIds(plan, chunk.source->ids + chunk.first_id, count, out);
  }
  IdReader reader({.key_output = &key_output,
                   .start = RowCursor::MakeAtStart(key_output.chunks),
                   .row_count = key_output.extent.row_count,
                   .id_count = count},
                  wide_input);
  return reader.Advance() && reader.out_of_bounds_count() == 0 &&
         WriteModuloIds(plan, reader.ids(), count, out);
}

}  // namespace

KeyCoalescer::KeyCoalescer(std::span<const KeyOutput> key_outputs, const PartitionOptions& options,
                           const ExecutionContext& context)
    : key_outputs_(key_outputs), options_(options) {
  if (options.shard_count > 1) FindRuns();
  if (runs_.empty()) return;
  int64_t size = 0;
  for (const Run& run : runs_) size += run.extent.id_count + run.extent.row_count;
  context.threads.Run(size, runs_.size(), [&](size_t i) {
    context.ThrowIfCancelled();
    BuildChunk(runs_[i], context.allocator);
    runs_[i].is_coalesced = PrepareIds(runs_[i], context.allocator);
  });
  ReplaceKeyOutputs();
}

void KeyCoalescer::FindRuns() {
  const int64_t max_local_id = kModuloIdLimit / options_.shard_count - 1;
  const int64_t max_narrow_local_id = INT32_MAX / options_.shard_count - 1;
  for (size_t first = 0, end = 0; first < key_outputs_.size(); first = std::max(end, first + 1)) {
    Extent extent;
    bool is_contiguous = true;
    bool changes_ids = false;
    bool wide = false;
    for (end = first;
         end < key_outputs_.size() && extent.id_count + extent.row_count < kMaxRunSize &&
         CanCoalesce(key_outputs_[end], max_local_id);
         ++end) {
      const KeyOutput& key_output = key_outputs_[end];
      const KeyPlan& plan = *key_output.plan;
      extent.row_count += key_output.extent.row_count;
      extent.id_count += key_output.extent.id_count;
      is_contiguous =
          is_contiguous && IsStoredContiguously(key_output) &&
          (end == first || IsStoredAfter(key_output.chunks[0], key_outputs_[end - 1].chunks[0]));
      changes_ids |= !HasModuloRule(plan) || !plan.hashes.empty();
      wide |= plan.max_id ? *plan.max_id > max_narrow_local_id : options_.wide_input;
    }
    if (end - first < kMinRunKeys) continue;
    runs_.push_back({.keys = key_outputs_.subspan(first, end - first),
                     .extent = extent,
                     .is_contiguous = is_contiguous,
                     .changes_ids = changes_ids,
                     .wide = wide});
  }
}

// Sets the run's chunk, and all of its source except converted or copied ids.
void KeyCoalescer::BuildChunk(Run& run, Allocator& allocator) const {
  const auto [row_count, id_count] = run.extent;
  run.source = {.id_count = id_count};
  run.chunk = {.source = &run.source,
               .logical_id_count = id_count,
               .physical_id_count = static_cast<int32_t>(id_count),
               .physical_row_count = static_cast<int32_t>(row_count),
               .sample_count = static_cast<int32_t>(row_count),
               .uniform_length = RowChunk::kRagged,
               .packed = true};
  if (run.is_contiguous) {
    const RowChunk& first = run.keys[0].chunks[0];
    run.chunk.lengths = first.lengths;
    run.source.ids = first.source->ids + first.first_id;
    if (options_.weighted) run.source.weights = first.source->weights + first.first_id;
    return;
  }
  run.lengths = Buffer<int32_t>(allocator, row_count);
  if (options_.weighted) run.weights = Buffer<int32_t>(allocator, id_count);
  run.chunk.lengths = run.lengths.data();
  run.source.weights = run.weights.data();
  Extent offset;
  for (const KeyOutput& key_output : run.keys) {
    const RowCursor start = RowCursor::MakeAtStart(key_output.chunks);
    CopyLengths(start, key_output.extent.row_count, run.lengths.data() + offset.row_count);
    if (options_.weighted) {
      RowReader(start, &Source::weights)
          .CopyNext(key_output.extent.id_count, run.weights.data() + offset.id_count);
    }
    offset.row_count += key_output.extent.row_count;
    offset.id_count += key_output.extent.id_count;
  }
}

// Returns false if an id is outside its table. The partitioner then gets the original keys, and
// rejects, drops or zeroes that id.
bool KeyCoalescer::PrepareIds(Run& run, Allocator& allocator) const {
  MutableColumn next;
  if (run.changes_ids || !run.is_contiguous) {
    const int64_t id_count = run.extent.id_count;
    run.ids = Buffer<int64_t>(allocator, run.wide ? id_count : (id_count + 1) / 2);
    run.source.ids = next = MutableColumn(run.ids.data(), run.wide);
  }
  for (const KeyOutput& key_output : run.keys) {
    if (!ReadModuloIds(key_output, options_.wide_input, next)) return false;
    if (next) next += key_output.extent.id_count;
  }
  return true;
}

void KeyCoalescer::ReplaceKeyOutputs() {
  const auto shard_count = static_cast<uint32_t>(options_.shard_count);
  modulo_plan_.shard_rule = ShardRule{.kind = ModuloRule{Divider<uint64_t>(shard_count)},
                                      .last_shard = shard_count - 1,
                                      .in_range_limit = INT64_MAX,
                                      .narrow_limit = uint64_t{1} << 32,
                                      .narrow_divider = Divider<uint32_t>(shard_count)};
  const KeyOutput* next = key_outputs_.data();
  for (const Run& run : runs_) {
    if (!run.is_coalesced) continue;
    replacements_.append_range(std::span(next, run.keys.data()));
    replacements_.push_back({.key = run.keys[0].key,
                             .chunks = {&run.chunk, 1},
                             .extent = run.extent,
                             .plan = &modulo_plan_,
                             .shards = run.keys[0].shards});
    next = std::to_address(run.keys.end());
  }
  replacements_.append_range(std::span(next, std::to_address(key_outputs_.end())));
  key_outputs_ = replacements_;
}

}  // namespace sparseprep
