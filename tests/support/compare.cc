#include "tests/support/compare.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "sparseprep/vector_target.h"
#include "tests/support/format.h"
#include "tests/support/host_driver.h"
#include "tests/support/invariants.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

static_assert(kPerIdOutputCount == 2,
              "add the new output to Tensors, to the reference and to the comparisons below");

// Compares values and records the first difference.
class Comparator {
 public:
  void Check(bool condition, const std::string& message) {
    if (!condition && first_difference_.empty()) first_difference_ = message;
  }

  void CompareNumbers(const char* name, int64_t actual, int64_t expected) {
    if (actual != expected) Check(false, Concatenate(name, " is ", actual, ", not ", expected));
  }

  void CompareRatios(const char* name, std::optional<double> actual,
                     std::optional<double> expected) {
    const double actual_ratio = actual.value_or(-1);
    const double expected_ratio = expected.value_or(-1);
    if (std::abs(actual_ratio / expected_ratio - 1) < 1e-12) return;
    Check(false,
          Concatenate(name, " is ", actual_ratio, ", not ", expected_ratio, " (-1 is absent)"));
  }

  template <class Actual, class T>
  void CompareLists(const char* name, const Actual& actual, const std::vector<T>& expected) {
    const auto [actual_it, expected_it] =
        std::mismatch(actual.begin(), actual.end(), expected.begin(), expected.end(),
                      [](const auto& item, const T& expected_item) {
                        return ToComparable(item) == expected_item;
                      });
    if (actual_it == actual.end() && expected_it == expected.end()) return;
    const size_t index = expected_it - expected.begin();
    const size_t first = index - std::min<size_t>(index, 4);
    Check(false,
          Concatenate(name, " differ at ", index, "; from ", first, " they are\n  ",
                      FormatExcerpt(actual, first), ", not\n  ", FormatExcerpt(expected, first)));
  }

  void CompareLists(const char* name, const Integers& actual,
                    const std::vector<int64_t>& expected) {
    std::visit([&](const auto& array) { CompareLists(name, array, expected); }, actual);
  }

  template <class Actual, class T>
  void CompareLists(const char* name, const std::optional<Actual>& actual,
                    const std::optional<T>& expected) {
    if (actual && expected) CompareLists(name, *actual, *expected);
    if (actual && !expected) Check(false, Concatenate(name, " should be absent"));
    if (!actual && expected) Check(false, Concatenate(name, " are missing"));
  }

  const std::string& first_difference() const { return first_difference_; }

 private:
  std::string first_difference_;
};

void CheckStorage(const Result& result, const RunOptions& options, Comparator& comparator) {
  const bool narrow = std::holds_alternative<Array<int32_t>>(result.batch.values);
  if (result.batch.id_type == IdType::kInt32) {
    comparator.Check(narrow, "int32 ids are stored in 64 bits");
  } else {
    comparator.Check(!narrow || options.narrow_ids, "ids were narrowed without narrow_ids");
  }
  if (result.narrow_lengths) {
    comparator.Check(options.narrow_lengths, "lengths were narrowed without narrow_lengths");
    comparator.Check(result.batch.lengths.empty(), "the lengths are stored in both widths");
  }
  for (const PerIdOutput& output : kPerIdOutputs) {
    const std::optional<Integers>& tensor = result.*output.tensor;
    comparator.Check(!tensor || tensor->index() == result.batch.values.index(),
                     Concatenate(output.name, " and the ids have different storage widths"));
  }
  comparator.Check(
      !result.reverse_indices || result.reverse_indices->index() == result.batch.values.index(),
      "reverse_indices and the ids have different storage widths");
}

void CheckShardKeys(const Result& result, const ReferenceOutput& expected, Comparator& comparator) {
  if (result.shards.size() != expected.shard_keys.size()) return;
  for (size_t shard = 0; shard < result.shards.size(); ++shard) {
    const std::vector<int32_t>& keys = expected.shard_keys[shard];
    if (const std::optional<Array<int32_t>>& actual_keys = result.shards[shard].keys) {
      comparator.Check(expected.has_placement, "a shard lists its keys without a placement");
      comparator.CompareLists("a shard's keys", *actual_keys, keys);
    } else {
      comparator.CompareNumbers("a shard's key count", result.batch.keys.size(), keys.size());
    }
  }
}

void CheckOffsets(const Result& result, const ReferenceOutput& expected, bool requested,
                  Comparator& comparator) {
  comparator.Check(
      result.offsets.has_value() == requested && result.ids_per_key.has_value() == requested,
      "offsets and ids_per_key must be present if and only if options.offsets is set");
  if (result.offsets) comparator.CompareLists("offsets", *result.offsets, expected.offsets);
  if (result.ids_per_key) {
    comparator.CompareLists("ids per key", *result.ids_per_key, expected.ids_per_key);
  }
}

void CheckHealth(const Health& actual, const Health& expected, Comparator& comparator) {
  comparator.CompareNumbers("ids_dropped", actual.ids_dropped, expected.ids_dropped);
  comparator.CompareNumbers("ids_zeroed", actual.ids_zeroed, expected.ids_zeroed);
  comparator.CompareNumbers("ids_truncated", actual.ids_truncated, expected.ids_truncated);
  comparator.CompareRatios("dedup_ratio", actual.dedup_ratio, expected.dedup_ratio);
  comparator.CompareRatios("shard_imbalance", actual.shard_imbalance, expected.shard_imbalance);
  comparator.CompareRatios("unique_ratio", actual.unique_ratio, expected.unique_ratio);
}

void CheckKeyHealth(const std::vector<KeyHealth>& actual, const std::vector<KeyHealth>& expected,
                    Comparator& comparator) {
  const auto compare = [&](const char* name, int64_t KeyHealth::* field) {
    const auto collect = [&](const std::vector<KeyHealth>& keys) {
      return std::vector(std::from_range, std::views::transform(keys, field));
    };
    comparator.CompareLists(name, collect(actual), collect(expected));
  };
  compare("the keys' ids", &KeyHealth::ids);
  compare("the keys' nulls", &KeyHealth::nulls);
  compare("the keys' unknown_tokens", &KeyHealth::unknown_tokens);
  compare("the keys' ids_dropped", &KeyHealth::ids_dropped);
  compare("the keys' ids_truncated", &KeyHealth::ids_truncated);
}

std::string FindResultDifference(const Result& result, const ReferenceOutput& expected,
                                 const RunOptions& options) {
  std::vector<int64_t> rows_per_shard;
  std::vector<int64_t> ids_per_shard;
  for (const Shard& shard : result.shards) {
    rows_per_shard.push_back(shard.rows);
    ids_per_shard.push_back(shard.ids);
  }
  const Batch& batch = result.batch;
  Comparator comparator;
  comparator.CompareLists("keys", batch.keys, expected.keys);
  comparator.Check(batch.id_type == expected.id_type, "the id type changed");
  comparator.CompareNumbers("batch_size", batch.batch_size.value_or(-1), expected.batch_size);
  comparator.CompareNumbers("ranks", batch.ranks, expected.ranks);
  comparator.CompareLists("strides", batch.strides, expected.strides);
  comparator.CompareLists("inverse indices", batch.inverse_indices, expected.inverse_indices);
  comparator.CompareLists("rows per shard", rows_per_shard, expected.tensors.rows_per_shard);
  comparator.CompareLists("ids per shard", ids_per_shard, expected.tensors.ids_per_shard);
  comparator.CompareLists("lengths", WidenLengths(result), expected.tensors.lengths);
  comparator.CompareLists("values", batch.values, expected.tensors.values);
  comparator.CompareLists("weights (as bits)", batch.weights, expected.tensors.weight_bits);
  comparator.CompareLists("positions", result.positions, expected.tensors.positions);
  comparator.CompareLists("permutation entries", result.permutation, expected.tensors.permutation);
  comparator.CompareLists("unsigned keys", batch.unsigned_keys, expected.unsigned_keys);
  comparator.CompareLists("reverse indices", result.reverse_indices, expected.reverse_indices);
  comparator.CompareLists("original lengths", result.original_lengths, expected.original_lengths);
  CheckShardKeys(result, expected, comparator);
  CheckOffsets(result, expected, options.offsets, comparator);
  CheckHealth(result.health, expected.health, comparator);
  CheckKeyHealth(result.health.keys,
                 options.key_health ? expected.health.keys : std::vector<KeyHealth>(), comparator);
  CheckStorage(result, options, comparator);
  return comparator.first_difference();
}

std::string FindErrorDifference(const absl::Status& status, const ExpectedError& expected) {
  const std::string error = status.ToString();
  if (!absl::IsInvalidArgument(status)) {
    return Concatenate("got ", error, " for a request that violates the rule: ", expected.reason);
  }
  const auto is_in_message = [&](const std::string& location) { return error.contains(location); };
  if (expected.locations.empty() || std::ranges::any_of(expected.locations, is_in_message)) {
    return "";
  }
  return Concatenate(error, "\n  contains none of ", FormatExcerpt(expected.locations));
}

void CheckOnDevice(const char* name, const Engine& engine, const Request& request,
                   const ExpectedResult& expected, Comparator& comparator) {
  for (const bool narrow_ids : {false, true}) {
    DeviceReport report;
    const RunOptions options{.narrow_ids = narrow_ids,
                             .offsets = narrow_ids,
                             .device_report = &report,
                             .key_health = !narrow_ids,
                             .narrow_lengths = narrow_ids};
    const absl::StatusOr<Result> result = CompileAndRun(engine, request, options);
    comparator.Check(report.fallback.ok() && (report.used || !result.ok()),
                     Concatenate(name, " fell back to the CPU: ", report.fallback));
    const std::string difference = FindDifference(result, expected, options);
    comparator.Check(difference.empty(),
                     Concatenate(name, narrow_ids ? ", narrow_ids: " : ": ", difference));
  }
}

void CheckOnDevices(const Request& request, const ExpectedResult& expected,
                    const std::shared_ptr<Allocator>& allocator, Comparator& comparator) {
  static const auto driver = std::make_shared<HostDriver>();
  static const Engine host_engine({.allocator = allocator, .device = Device::Open(driver).value()});
  CheckOnDevice("GPU kernels on the host", host_engine, request, expected, comparator);
  comparator.Check(driver->memory.counts().overruns == 0, "a GPU kernel overran a buffer");

  if (absl::IsFailedPrecondition(GetGpu().status())) return;
  // The engine is never destroyed, because CUDA may shut down first.
  static const auto* const gpu_engine = new Engine({.device = GetGpu().value()});
  CheckOnDevice("the GPU", *gpu_engine, request, expected, comparator);
}

}  // namespace

const absl::StatusOr<std::shared_ptr<Device>>& GetGpu() {
  static const auto* const gpu = new auto(OpenCuda(0));
  return *gpu;
}

absl::StatusOr<Result> CompileAndRun(const Engine& engine, const Request& request,
                                     const RunOptions& options) {
  const bool has_tables = !request.tables.empty();
  Keys keys;
  if (has_tables) keys = request.tables[0].names;
  if (!request.batches.empty()) keys = request.batches[0].keys;
  const absl::StatusOr<Program> program = Program::Compile(request.plan, keys);
  if (!program.ok()) return program.status();
  return has_tables ? engine.RunTables(*program, request.tables, options)
                    : engine.Run(*program, request.batches, options);
}

std::string FindDifference(const Tensors& actual, const Tensors& expected) {
  Comparator comparator;
  comparator.CompareLists("rows per shard", actual.rows_per_shard, expected.rows_per_shard);
  comparator.CompareLists("ids per shard", actual.ids_per_shard, expected.ids_per_shard);
  comparator.CompareLists("lengths", actual.lengths, expected.lengths);
  comparator.CompareLists("values", actual.values, expected.values);
  comparator.CompareLists("weights (as bits)", actual.weight_bits, expected.weight_bits);
  comparator.CompareLists("positions", actual.positions, expected.positions);
  comparator.CompareLists("permutation entries", actual.permutation, expected.permutation);
  return comparator.first_difference();
}

std::string FindDifference(const absl::StatusOr<Result>& actual, const ExpectedResult& expected,
                           const RunOptions& options) {
  if (const auto* error = std::get_if<ExpectedError>(&expected)) {
    return FindErrorDifference(actual.status(), *error);
  }
  if (!actual.ok()) return "a valid request failed with " + actual.status().ToString();
  return FindResultDifference(*actual, std::get<ReferenceOutput>(expected), options);
}

std::string FindDifferenceOnAnyEngine(const Request& request, const ExpectedResult& expected) {
  // Starting threads for every request would take longer than running it.
  static const auto allocator = std::make_shared<StrictAllocator>();
  static const Engine serial({.allocator = allocator});
  static const Engine fine_grained({.threads = 4, .min_task_size = 1, .allocator = allocator});
  static const Engine coarse_grained({.threads = 3, .min_task_size = 1500, .allocator = allocator});
  const auto engines = {std::pair{"1 thread", &serial},
                        std::pair{"4 threads, min_task_size 1", &fine_grained},
                        std::pair{"3 threads, min_task_size 1500", &coarse_grained}};

  const std::string active_target = ActiveVectorTarget();
  Comparator comparator;
  for (const std::string& target : VectorTargets()) {
    comparator.Check(UseVectorTarget(target).ok(), "cannot use vector target " + target);
    for (const auto& [name, engine] : engines) {
      for (const bool narrow_ids : {false, true}) {
        const RunOptions options{.narrow_ids = narrow_ids,
                                 .offsets = narrow_ids == (engine == &coarse_grained),
                                 .key_health = narrow_ids == (engine == &serial),
                                 .narrow_lengths = narrow_ids != (engine == &fine_grained)};
        const int64_t overruns_before = allocator->counts().overruns;
        std::string difference =
            FindDifference(CompileAndRun(*engine, request, options), expected, options);
        if (allocator->counts().overruns != overruns_before) {
          difference = "the engine overran a buffer";
        }
        if (difference.empty()) continue;
        comparator.Check(false, Concatenate(target, ", ", name, narrow_ids ? ", narrow_ids" : "",
                                            options.narrow_lengths ? ", narrow_lengths" : "",
                                            options.offsets ? ", offsets: " : ": ", difference));
      }
    }
  }
  comparator.Check(UseVectorTarget(active_target).ok(),
                   "cannot restore vector target " + active_target);
  CheckOnDevices(request, expected, allocator, comparator);
  return comparator.first_difference();
}

}  // namespace sparseprep::test
