// Compiles the options of `partition` into a shard rule for each key of the output plan.
#include <algorithm>
#include <numeric>

#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/stages/compile_context.h"

namespace sparseprep {
namespace {

constexpr uint64_t kNarrowIdLimit = uint64_t{1} << 32;

// The partition options of one key. A null pointer is an option that is not set for the key.
struct KeyOptions {
  int64_t shard_count;
  std::optional<int64_t> row_count;
  const std::vector<int64_t>* boundaries;
  const int64_t* total_blocks;
  const std::vector<int64_t>* placement;
};

// A shard rule, and the row count of its largest shard.
struct KeySharding {
  ShardRule rule;
  std::optional<uint64_t> max_shard_rows;
};

uint64_t DivideRoundingUp(uint64_t n, uint64_t divisor) { return (n + divisor - 1) / divisor; }

absl::StatusOr<KeySharding> MakeBlockSharding(const KeyOptions& key) {
  if (!key.row_count) {
    return MakeInvalidArgumentError("block partition needs its row count in tables");
  }
  const int64_t block_count = key.total_blocks != nullptr ? *key.total_blocks : key.shard_count;
  if (block_count < 1 || block_count % key.shard_count != 0) {
    return MakeInvalidArgumentError("total_blocks is ", block_count,
                                    "; expected a positive multiple of its ", key.shard_count,
                                    " shards");
  }
  // The row and block counts are below 2^63, so these products stay below 2^64.
  const uint64_t rows_per_block = DivideRoundingUp(*key.row_count, block_count);
  const uint64_t max_shard_rows = rows_per_block * (block_count / key.shard_count);
  KeySharding sharding{
      .rule = {BlockRule{.rows_per_shard = Divider(max_shard_rows),
                         .covered_row_count = rows_per_block * block_count,
                         .blocks = Divider<uint64_t>(block_count),
                         .blocks_per_shard = Divider<uint64_t>(block_count / key.shard_count)}},
      .max_shard_rows = max_shard_rows};
  if (max_shard_rows < kNarrowIdLimit) {
    sharding.rule.narrow_divider = Divider<uint32_t>(max_shard_rows);
  }
  return sharding;
}

absl::StatusOr<KeySharding> MakeBoundariesSharding(const KeyOptions& key) {
  const std::vector<int64_t>& boundaries = *key.boundaries;
  if (key.total_blocks != nullptr) {
    return MakeInvalidArgumentError("has both boundaries and total_blocks; give one");
  }
  if (std::ssize(boundaries) != key.shard_count + 1) {
    return MakeInvalidArgumentError("has ", boundaries.size(), " boundaries; expected ",
                                    key.shard_count + 1, " for ", key.shard_count, " shards");
  }
  if (boundaries.front() != 0) {
    return MakeInvalidArgumentError("boundaries start at ", boundaries.front(), "; expected 0");
  }
  uint64_t max_shard_rows = 0;
  for (int64_t shard = 0; shard < key.shard_count; ++shard) {
    if (boundaries[shard + 1] < boundaries[shard]) {
      return MakeInvalidArgumentError("boundaries descend from ", boundaries[shard], " to ",
                                      boundaries[shard + 1]);
    }
    max_shard_rows = std::max<uint64_t>(max_shard_rows, boundaries[shard + 1] - boundaries[shard]);
  }
  if (boundaries.back() != key.row_count) {
    return MakeInvalidArgumentError("boundaries end at ", boundaries.back(), "; expected ",
                                    *key.row_count, ", the table's rows");
  }
  if (boundaries.back() == 0) {
    return MakeInvalidArgumentError("boundaries end at 0; a table has at least 1 row");
  }
  const Array owned_boundaries(std::vector<uint64_t>(std::from_range, boundaries));
  return KeySharding{
      .rule = {.kind = BoundariesRule{.boundaries = owned_boundaries.data(),
                                      .shard_count = Divider<uint64_t>(key.shard_count)},
               .boundaries = owned_boundaries},
      .max_shard_rows = max_shard_rows};
}

absl::StatusOr<KeySharding> MakeModuloSharding(const KeyOptions& key) {
  if (key.boundaries != nullptr || key.total_blocks != nullptr) {
    return MakeInvalidArgumentError(
        "boundaries and total_blocks apply only to block partition, not modulo");
  }
  KeySharding sharding{.rule = {.kind = ModuloRule{Divider<uint64_t>(key.shard_count)},
                                .narrow_divider = Divider<uint32_t>(key.shard_count)}};
  if (key.row_count) sharding.max_shard_rows = DivideRoundingUp(*key.row_count, key.shard_count);
  return sharding;
}

absl::StatusOr<KeySharding> MakeSharding(Partition::By by, const KeyOptions& key) {
  if (by == Partition::By::kModulo) return MakeModuloSharding(key);
  return key.boundaries != nullptr ? MakeBoundariesSharding(key) : MakeBlockSharding(key);
}

absl::StatusOr<std::vector<int32_t>> ValidatePlacement(const std::vector<int64_t>& placement,
                                                       int64_t shard_count) {
  if (placement.empty()) {
    return MakeInvalidArgumentError("its placement is empty; expected at least one shard");
  }
  std::vector<int64_t> sorted = placement;
  std::ranges::sort(sorted);
  if (sorted.front() < 0 || sorted.back() >= shard_count) {
    return MakeInvalidArgumentError("its placement has shard ",
                                    sorted.front() < 0 ? sorted.front() : sorted.back(),
                                    "; expected 0 to ", shard_count - 1);
  }
  if (const auto duplicate = std::ranges::adjacent_find(sorted); duplicate != sorted.end()) {
    return MakeInvalidArgumentError("its placement has shard ", *duplicate, " twice");
  }
  return std::vector<int32_t>(std::from_range, placement);
}

absl::Status CompileKeyPlan(const Partition& partition, KeyOptions key, KeyPlan& plan) {
  if (key.placement != nullptr) {
    SP_ASSIGN_OR_RETURN(plan.placement, ValidatePlacement(*key.placement, partition.shards));
    key.shard_count = std::ssize(plan.placement);
  }
  if (!key.row_count && key.boundaries != nullptr && !key.boundaries->empty()) {
    key.row_count = key.boundaries->back();
  }
  if (!key.row_count && key.shard_count == 1 && key.boundaries == nullptr &&
      key.total_blocks == nullptr) {
    return absl::OkStatus();
  }
  SP_ASSIGN_OR_RETURN(KeySharding sharding, MakeSharding(partition.by, key));

  const bool spread =
      partition.out_of_range == Partition::OutOfRange::kSpread && !plan.IdsAreInTable();
  if (key.row_count && !spread) {
    if (!plan.IdsAreInTable()) plan.reject_outside = key.row_count;
    const uint64_t output_id_limit = plan.keep_ids ? *key.row_count : *sharding.max_shard_rows;
    plan.max_id = std::min<uint64_t>(*key.row_count, output_id_limit) - 1;
  }

  // One shard needs no rule, unless spreading divides out-of-range ids by the block count.
  const bool divides =
      spread && !plan.keep_ids && key.total_blocks != nullptr && *key.total_blocks > 1;
  if (key.shard_count == 1 && !divides) return absl::OkStatus();

  const bool modulo = partition.by == Partition::By::kModulo;
  sharding.rule.in_range_limit = modulo ? plan.reject_outside.value_or(INT64_MAX) : *key.row_count;
  if (modulo || *sharding.max_shard_rows < kNarrowIdLimit) {
    sharding.rule.narrow_limit = std::min(kNarrowIdLimit, sharding.rule.in_range_limit);
  }
  sharding.rule.last_shard = key.shard_count - 1;
  plan.shard_rule = std::move(sharding.rule);
  return absl::OkStatus();
}

}  // namespace

absl::Status CompileStage(const Partition& partition, CompileContext& context) {
  if (context.stage_index + 1 != context.plan.stages.size()) {
    return MakeInvalidArgumentError("partition may only come last");
  }
  if (partition.shards < 1 || partition.shards > kMaxShards) {
    return MakeInvalidArgumentError("shards is ", partition.shards, "; expected 1 to ", kMaxShards);
  }
  SP_ASSIGN_OR_RETURN(const auto boundaries,
                      context.ResolvePerKeyOption("boundaries", partition.boundaries));
  SP_ASSIGN_OR_RETURN(const auto blocks,
                      context.ResolvePerKeyOption("total_blocks", partition.total_blocks));
  SP_ASSIGN_OR_RETURN(const auto placement,
                      context.ResolvePerKeyOption("placement", partition.placement));
  SP_ASSIGN_OR_RETURN(const auto keep_ids_keys,
                      context.ResolveKeyIndices("keep_ids", partition.keep_ids_keys));
  SP_ASSIGN_OR_RETURN(const auto data_parallel_keys,
                      context.ResolveKeyIndices("data_parallel", partition.data_parallel));

  OutputPlan& output_plan = context.compiled.output_plan;
  for (const int32_t key : keep_ids_keys) output_plan.keys[key].keep_ids = true;
  for (const int32_t key : data_parallel_keys) output_plan.keys[key].data_parallel = true;
  for (size_t key = 0; key < context.keys().size(); ++key) {
    output_plan.keys[key].keep_ids |= partition.keep_ids;
    const KeyOptions options{.shard_count = partition.shards,
                             .row_count = context.FindTableRowCount(key),
                             .boundaries = boundaries[key],
                             .total_blocks = blocks[key],
                             .placement = placement[key]};
    const absl::Status status = CompileKeyPlan(partition, options, output_plan.keys[key]);
    if (!status.ok()) return PrependLocation(status, KeyLabel{context.keys()[key]}, ": ");
  }
  output_plan.partitioned = true;
  output_plan.has_placement = !partition.placement.empty();
  output_plan.shards.resize(partition.shards);
  std::ranges::iota(output_plan.shards, 0);
  for (size_t i = 0; i < kPerIdOutputCount; ++i) {
    output_plan.per_id_outputs[i] = partition.*kPerIdOutputs[i].requested;
  }
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Partition& partition) {
  StageFootprint footprint{.option_bytes = partition.shards * sizeof(int32_t)};
  for (const auto* lists : {&partition.boundaries, &partition.placement}) {
    for (const auto& [name, list] : *lists) footprint.option_bytes += list.size() * sizeof(int64_t);
  }
  return footprint;
}

}  // namespace sparseprep
