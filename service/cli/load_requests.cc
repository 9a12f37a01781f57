#include "service/cli/load_requests.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include "core/base/status.h"
#include "service/cli/json.h"
#include "service/codec/key_lists.h"
#include "service/codec/plan_decoder.h"
#include "service/codec/request.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

constexpr int64_t kTableRows = 10'000'000;

// 1 GiB of ids, for all the batches together.
constexpr int64_t kMaxIds = int64_t{1} << 27;

// With a single batch, the CPU's caches and branch predictors would make the results optimistic.
constexpr int64_t kMaxBatchCount = 4;

Batch GenerateBatch(const BatchShape& shape, const Keys& keys, std::mt19937_64& random) {
  std::vector<int32_t> lengths(static_cast<size_t>(shape.sample_count) * shape.key_count);
  std::uniform_int_distribution<int32_t> length_distribution(1, 2 * shape.ids_per_row - 1);
  std::ranges::generate(lengths, [&] { return length_distribution(random); });
  std::vector<int64_t> ids(std::accumulate(lengths.begin(), lengths.end(), size_t{0}));
  std::uniform_int_distribution<int64_t> id_distribution(0, kTableRows - 1);
  std::ranges::generate(ids, [&] { return id_distribution(random); });
  return {.keys = keys, .lengths = Array(std::move(lengths)), .values = Array(std::move(ids))};
}

}  // namespace

absl::StatusOr<LoadRequests> GenerateRequests(const BatchShape& shape) {
  const int64_t row_count = int64_t{shape.sample_count} * shape.key_count;
  if (row_count > kMaxIds / shape.ids_per_row) {
    return MakeInvalidArgumentError("--samples x --keys x --ids-per-row is more than the limit of ",
                                    kMaxIds, " ids in a generated batch");
  }
  Plan plan{.stages = {Partition{.shards = shape.shard_count}}};
  std::vector<std::string> names;
  for (int key = 0; key < shape.key_count; ++key) {
    plan.tables[names.emplace_back(absl::StrCat("f", key))] = kTableRows;
  }
  const Keys keys(std::move(names));

  LoadRequests load{.plan = EncodedPlan(plan)};
  std::mt19937_64 random(shape.seed);
  load.requests.resize(std::min(kMaxBatchCount, kMaxIds / (row_count * shape.ids_per_row)));
  for (auto& request : load.requests) request.batches = {GenerateBatch(shape, keys, random)};
  return load;
}

absl::StatusOr<LoadRequests> ReadRequests(const std::string& file) {
  SP_ASSIGN_OR_RETURN(const v1::ProcessRequest message, ReadJsonRequest(file));
  const Rope bytes = ToRope(message.SerializeAsString());
  SP_ASSIGN_OR_RETURN(const RequestHeader header, ReadRequestHeader(bytes));
  SP_ASSIGN_OR_RETURN(const Plan plan, DecodePlan(header.source.plan_fields));
  SP_ASSIGN_OR_RETURN(
      const Keys keys,
      ParseKeys(header.source.key_fields, header.tables.empty() ? kBatchLabels : kTableLabels));
  BufferPool pool;
  LoadRequest request;
  if (header.tables.empty()) {
    SP_ASSIGN_OR_RETURN(request.batches, DecodeBatches(header, keys, pool));
  } else {
    SP_ASSIGN_OR_RETURN(request.tables, DecodeTables(header, keys, pool));
  }
  return LoadRequests{.plan = EncodedPlan(plan),
                      .requests = {std::move(request)},
                      .options = {.offsets = header.offsets, .key_health = header.key_health}};
}

}  // namespace sparseprep
