#include "core/cuda/self_check.h"

#include <algorithm>
#include <random>
#include <vector>

#include "core/base/status.h"
#include "sparseprep/engine.h"

namespace sparseprep::cuda {
namespace {

constexpr int64_t kTableRows = 1000;

// Generates a batch with enough ids that sorts and scans span many thread blocks. Rows repeat, and
// some ids are outside their table. With `seed` 0, one key has ids that need 64 bits; with `seed`
// 1, one key has a uniform row length.
Batch GenerateBatch(uint32_t seed) {
  constexpr int32_t kRowCount = 500;
  constexpr int32_t kSampleCount = 700;
  const Keys keys = {"raw", "short", "long"};
  std::mt19937_64 random(seed);
  std::vector<int32_t> lengths;
  std::vector<int64_t> ids;
  std::vector<float> weights;
  std::vector<int32_t> inverse;
  for (size_t key = 0; key < keys.size(); ++key) {
    for (int32_t row = 0; row < kRowCount; ++row) {
      std::minstd_rand row_generator(random() % (kRowCount / 2) + 1);
      row_generator.discard(1);
      lengths.push_back(
          static_cast<int32_t>(key == 1 && seed == 1 ? 3 : row_generator() % (key == 1 ? 3 : 12)));
      for (int32_t i = 0; i < lengths.back(); ++i) {
        const auto id = static_cast<int64_t>(row_generator() % (kTableRows + 100));
        ids.push_back(key == 0 && seed == 0 ? (id - 50) * 0x1234567891 : id);
        weights.push_back(static_cast<float>(id) / 7);
      }
    }
    std::generate_n(std::back_inserter(inverse), kSampleCount,
                    [&] { return random() % kRowCount; });
  }
  return {.keys = keys,
          .lengths = Array(std::move(lengths)),
          .values = Array(std::move(ids)),
          .weights = Array(std::move(weights)),
          .strides = Array<int32_t>{kRowCount, kRowCount, kRowCount},
          .inverse_indices = Array(std::move(inverse))};
}

struct CheckCase {
  const char* name;
  std::vector<Stage> stages;
};

// Returns `partition` with every per-id output requested.
Partition RequestPerIdOutputs(Partition partition) {
  for (const PerIdOutput& output : kPerIdOutputs) partition.*output.requested = true;
  return partition;
}

std::vector<CheckCase> MakeCheckCases() {
  const Bounds drop{Bounds::OnError::kDrop};
  const auto spread = Partition::OutOfRange::kSpread;
  const PerKey<std::vector<int64_t>> placement = {
      {"raw", {9, 1}}, {"short", {65535}}, {"long", {300, 2}}};
  return {
      {"gather", {Merge{}, Expand{}, Truncate{.limit = 8, .keep = Truncate::Keep::kLast}}},
      {"rejection", {Merge{}, Partition{.shards = 4}}},
      {"hashing", {Merge{}, Hash{.method = Hash::Method::kModulo}, Hash{.salt = 7}}},
      {"block partition",
       {Merge{}, Expand{},
        Partition{.shards = 3,
                  .out_of_range = spread,
                  .boundaries = {{"long", {0, 10, 600, kTableRows}}},
                  .total_blocks = {{"raw", 6}}}}},
      {"modulo partition",
       {Merge{}, Bounds{Bounds::OnError::kZero},
        Partition{.shards = 301,
                  .by = Partition::By::kModulo,
                  .placement = {{"raw", {300, 0, 7}}, {"short", {5, 6}}, {"long", {1, 2, 3, 4}}}}}},
      {"partition into many shards", {Merge{}, Hash{}, Partition{.shards = 70}}},
      {"dropping",
       {Merge{}, Expand{}, drop,
        RequestPerIdOutputs({.shards = kMaxShards, .placement = placement})}},
      {"partition by sorting",
       {Merge{}, drop,
        RequestPerIdOutputs({.shards = 1025, .placement = {{"raw", {3}}, {"long", {7, 0}}}})}},
      {"dedup", {Merge{}, Dedup{{{"short", "raw"}}}}},
      {"drop", {Merge{}, Drop{.ids = {0, 7, 500, 999}}, Expand{}}},
      {"unique", {Merge{}, Expand{}, Unique{.groups = {{"short", "long"}}}}},
  };
}

template <class T>
bool AreEqual(const Array<T>& a, const Array<T>& b) {
  return std::ranges::equal(a, b);
}

bool AreEqual(const Integers& a, const Integers& b) {
  return std::visit([](const auto& x, const auto& y) { return std::ranges::equal(x, y); }, a, b);
}

template <class T>
bool AreEqual(const std::optional<T>& a, const std::optional<T>& b) {
  return a && b ? AreEqual(*a, *b) : !a && !b;
}

// Compares the fields that the device computes.
bool AreEqual(const absl::StatusOr<Result>& a, const absl::StatusOr<Result>& b) {
  if (!a.ok() || !b.ok()) return a.status() == b.status();
  const auto is_output_equal = [&](const PerIdOutput& output) {
    return AreEqual((*a).*output.tensor, (*b).*output.tensor);
  };
  return AreEqual(a->batch.lengths, b->batch.lengths) &&
         AreEqual(a->batch.values, b->batch.values) &&
         AreEqual(a->batch.weights, b->batch.weights) &&
         std::ranges::all_of(kPerIdOutputs, is_output_equal) &&
         AreEqual(a->reverse_indices, b->reverse_indices) &&
         AreEqual(a->batch.inverse_indices, b->batch.inverse_indices) &&
         std::ranges::equal(a->shards, b->shards, {}, &Shard::ids, &Shard::ids) &&
         a->health.ids_zeroed == b->health.ids_zeroed;
}

}  // namespace

absl::Status RunSelfCheck(const std::shared_ptr<Device>& device) {
  const Engine cpu_engine;
  const Engine device_engine({.device = device});
  const std::vector<Batch> batches = {GenerateBatch(0), GenerateBatch(1)};
  Plan plan;
  for (const std::string& key : batches.front().keys) plan.tables[key] = kTableRows;
  for (const CheckCase& check : MakeCheckCases()) {
    plan.stages = check.stages;
    SP_ASSIGN_OR_RETURN(const Program program, Program::Compile(plan, batches.front().keys));
    DeviceReport report;
    const absl::StatusOr<Result> result =
        device_engine.Run(program, batches, {.device_report = &report});
    SP_RETURN_IF_ERROR(report.fallback);
    SP_RETURN_IF_ERROR(device->fault());
    if (!AreEqual(result, cpu_engine.Run(program, batches))) {
      return absl::InternalError(absl::StrCat("its ", check.name, " differs from the CPU's"));
    }
  }
  return absl::OkStatus();
}

}  // namespace sparseprep::cuda
