// Compares the engine with the reference on generated plans, batches and tables. A fuzzer input is
// a 4-byte seed, followed by one byte for each choice that the generator makes.
#include <tbb/global_control.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "service/codec/reply.h"
#include "service/codec/reply_decoder.h"
#include "sparseprep/vector_target.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/compare.h"
#include "tests/support/host_driver.h"
#include "tests/support/invariants.h"
#include "tests/support/random_requests.h"
#include "tests/support/random_tables.h"

namespace sparseprep::test {
namespace {

// The last scale exceeds one tile of ids. The one before it exceeds the batch count at which
// batches are packed.
constexpr std::array<Scale, 5> kScales = {{
    {.max_batches = 3, .max_keys = 4, .max_samples = 9, .max_ids = 30},
    {.max_batches = 2, .max_keys = 3, .max_samples = 80, .max_ids = 200},
    {.max_batches = 2, .max_keys = 20, .max_samples = 3, .max_ids = 8},
    {.max_batches = 24, .max_keys = 2, .max_samples = 2, .max_ids = 6},
    {.max_batches = 1, .max_keys = 1, .max_samples = 1200, .max_ids = 2500},
}};

// The reference's time and memory are proportional to the output rows of all shards.
constexpr double kMaxRowsToCompare = 20'000;
// The engine's output limit for a request that has no reference result.
constexpr int64_t kSmallOutputBytes = 1 << 18;

const std::shared_ptr<StrictAllocator>& GetAllocator() {
  static const auto allocator = std::make_shared<StrictAllocator>();
  return allocator;
}

const std::shared_ptr<Device>& GetEmulatedGpu() {
  static const std::shared_ptr<Device> device =
      Device::Open(std::make_shared<HostDriver>()).value();
  return device;
}

// Returns an upper bound on the output row count. It uses doubles, so that no input can overflow.
double EstimateOutputRows(const Request& request) {
  double sample_count = 1;
  double shard_count = 1;
  for (const Batch& batch : request.batches) {
    sample_count += std::max<double>(batch.batch_size.value_or(0),
                                     batch.lengths.size() / std::max<double>(batch.keys.size(), 1));
  }
  for (const Stage& stage : request.plan.stages) {
    if (const auto* merge = std::get_if<Merge>(&stage)) {
      sample_count = std::max<double>(sample_count, merge->pad_to.value_or(0));
    } else if (const auto* partition = std::get_if<Partition>(&stage)) {
      shard_count = std::max<double>(shard_count, partition->shards);
    }
  }
  return sample_count * shard_count * std::max<double>(request.batches[0].keys.size(), 1);
}

bool IsKnownToBeValid(const Request& request) {
  return EstimateOutputRows(request) <= kMaxRowsToCompare &&
         std::holds_alternative<ReferenceOutput>(RunReference(request));
}

// Encodes `result` as a reply in `format`, and decodes it as a client does.
absl::StatusOr<Result> RoundTripReply(const Result& result, TensorFormat format) {
  const Rope reply = EncodeReply(result, {}, format, *GetAllocator()).value();
  const absl::StatusOr<Reply> decoded = DecodeReply(reply, *GetAllocator());
  if (!decoded.ok()) return decoded.status();
  return decoded->result;
}

// Describes how to run a request. It is generated first, so that mutating the request does not
// change it.
struct RunConfig {
  std::string target;
  int64_t min_task_size;
  RunOptions options;
  TensorFormat reply_format;
};

RunConfig GenerateRunConfig(RandomGenerator& rng) {
  static const std::vector<std::string> targets = VectorTargets();
  RunConfig config{.target = targets[rng.UniformBelow(std::ssize(targets))],
                   .min_task_size = rng.Choose({1, 20, 1500, 1 << 16}),
                   .options = {.narrow_ids = rng.BernoulliOneIn(2),
                               .offsets = rng.BernoulliOneIn(2),
                               .key_health = rng.BernoulliOneIn(2)}};
  const int64_t encodings = rng.UniformBelow(256);
  // Bit 0 stands for no encoding.
  config.options.narrow_lengths = encodings % 2 == 1;
  for (int encoding = 1; encoding < 8; ++encoding) {
    if ((encodings >> encoding & 1) != 0) config.reply_format.Accept(encoding);
  }
  config.reply_format.set_typed(rng.BernoulliOneIn(8));
  return config;
}

std::array<Engine, 2> MakeEngines(const RunConfig& config, int64_t max_output_bytes) {
  return {Engine({.threads = 4,
                  .min_task_size = config.min_task_size,
                  .max_output_bytes = max_output_bytes,
                  .allocator = GetAllocator()}),
          Engine({.max_output_bytes = max_output_bytes,
                  .allocator = GetAllocator(),
                  .device = GetEmulatedGpu()})};
}

std::string FindDifferenceFromReference(const Request& request, const RunConfig& config,
                                        bool has_single_error) {
  ExpectedResult expected = RunReference(request);
  // If the request has several errors, the engine may report any of them.
  if (auto* error = std::get_if<ExpectedError>(&expected); error && !has_single_error) {
    error->locations = {};
  }
  std::string context = "on the CPU: ";
  for (const Engine& engine : MakeEngines(config, EngineOptions().max_output_bytes)) {
    DeviceReport report;
    RunOptions options = config.options;
    options.device_report = &report;
    const absl::StatusOr<Result> result = CompileAndRun(engine, request, options);
    if (!report.fallback.ok()) return context + report.fallback.ToString();
    const std::string failure = FindDifference(result, expected, options);
    if (!failure.empty()) return context + failure;
    if (result.ok() && !report.used) {
      const auto received = RoundTripReply(*result, config.reply_format);
      const std::string reply_difference = FindDifference(received, expected, options);
      if (!reply_difference.empty()) return "in the reply: " + reply_difference;
    }
    context = "in the GPU's kernels: ";
  }
  return "";
}

// Runs a huge request or one with corrupted tables. There is no reference result, so this relies on
// the sanitizers and on libFuzzer's time and memory limits.
std::string CheckWithoutReference(const Request& request, const RunConfig& config) {
  for (const Engine& engine : MakeEngines(config, kSmallOutputBytes)) {
    const std::string violation =
        FindInvariantViolation(CompileAndRun(engine, request, config.options));
    if (!violation.empty()) return "without a reference: " + violation;
  }
  return "";
}

// These functions generate `request`, run it, and describe any failure.

std::string FuzzBatches(RandomGenerator& rng, const RunConfig& config, const Scale& scale,
                        Request& request) {
  const GeneratorOptions generator_options{.scale = scale,
                                           .row_stages = !rng.BernoulliOneIn(5),
                                           .partition = !rng.BernoulliOneIn(4),
                                           .any_stages = !rng.BernoulliOneIn(3)};
  const int64_t corruption_count = rng.Choose({0, 0, 0, 0, 0, 1, 1, 3});
  const int64_t extreme_value_count = rng.Choose({0, 0, 0, 0, 0, 1, 1, 3});
  request = GenerateRandomRequest(rng, generator_options);
  // The generated request may already contain out-of-range ids.
  const int64_t mutation_count = corruption_count + extreme_value_count;
  const bool has_single_error =
      mutation_count == 0 || (mutation_count == 1 && IsKnownToBeValid(request));
  for (int64_t i = 0; i < corruption_count; ++i) CorruptRequest(rng, request);
  for (int64_t i = 0; i < extreme_value_count; ++i) SetExtremeValue(rng, request);
  return EstimateOutputRows(request) > kMaxRowsToCompare
             ? CheckWithoutReference(request, config)
             : FindDifferenceFromReference(request, config, has_single_error);
}

std::string FuzzTables(RandomGenerator& rng, const RunConfig& config, const Scale& scale,
                       Request& request) {
  const int64_t corruption_count = rng.Choose({0, 0, 0, 1, 1, 2, 5});
  request = GenerateTableRequest(rng, scale);
  if (corruption_count == 0) {
    return FindDifferenceFromReference(request, config, /*has_single_error=*/true);
  }
  Table& table = request.tables[rng.UniformBelow(std::ssize(request.tables))];
  for (int64_t i = 0; i < corruption_count; ++i) CorruptTable(rng, table);
  if (rng.BernoulliOneIn(8)) SetExtremeValue(rng, request);
  return CheckWithoutReference(request, config);
}

void FuzzEngine(RandomGenerator& rng) {
  const RunConfig config = GenerateRunConfig(rng);
  if (!UseVectorTarget(config.target).ok()) Fail("cannot use vector target " + config.target);
  const Scale& scale = kScales[rng.UniformBelow(kScales.size())];
  Request request;
  const std::string failure = rng.BernoulliOneIn(2) ? FuzzTables(rng, config, scale, request)
                                                    : FuzzBatches(rng, config, scale, request);
  if (!failure.empty()) Fail(config.target + ", " + failure + "\n" + DescribeRequest(request));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Work is still split into tasks, but they all run on this thread, so that coverage is
  // deterministic.
  static const tbb::global_control one_thread(tbb::global_control::max_allowed_parallelism, 1);
  uint32_t seed = 0;
  if (size < sizeof(seed)) return -1;
  std::memcpy(&seed, data, sizeof(seed));
  RandomGenerator rng(seed, std::span(data, size).subspan(sizeof(seed)));
  FuzzEngine(rng);
  return 0;
}

}  // namespace sparseprep::test
