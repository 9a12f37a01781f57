// Runs random tables in every Arrow layout: valid, corrupted, and changing during the run.

#include <gtest/gtest.h>

#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tests/core/test_rounds.h"
#include "tests/support/compare.h"
#include "tests/support/invariants.h"
#include "tests/support/random_tables.h"
#include "tests/support/strict_allocator.h"
#include "tests/support/uninstrumented_write.h"

namespace sparseprep::test {
namespace {

constexpr Scale kTiny{.max_batches = 3, .max_keys = 4, .max_samples = 9, .max_ids = 30};
constexpr Scale kMediumTables{
    .max_batches = 2, .max_keys = 3, .max_samples = 1500, .max_ids = 3000};

struct TableConfig {
  std::string name;
  Scale scale;
  int request_count = 0;
};

void PrintTo(const TableConfig& config, std::ostream* out) { *out << config.name; }

// Medium tables exceed a tile of 1,024 positions, and large ones a block of about 4,096.
std::vector<TableConfig> MakeTableConfigs() {
  return {{"Tiny", kTiny, 600},
          {"Medium", kMediumTables, 60},
          {"Large", {.max_batches = 1, .max_keys = 2, .max_samples = 35'000, .max_ids = 50'000}, 8},
          {"LongRows", {.max_batches = 2, .max_keys = 2, .max_samples = 6, .max_ids = 40'000}, 20},
          {"ManyTables", {.max_batches = 40, .max_keys = 3, .max_samples = 3, .max_ids = 8}, 40},
          {"ManyKeys", {.max_batches = 2, .max_keys = 60, .max_samples = 20, .max_ids = 60}, 30}};
}

using TablePropertyTest = testing::TestWithParam<TableConfig>;

TEST_P(TablePropertyTest, TablesMatchTheReference) {
  const int request_count = GetParam().request_count * GetRoundCount();
  int rejected_count = 0;
  for (int seed = 0; seed < request_count; ++seed) {
    RandomGenerator rng(seed);
    const Request request = GenerateTableRequest(rng, GetParam().scale);
    const ExpectedResult expected = RunReference(request);
    if (const auto* error = std::get_if<ExpectedError>(&expected)) {
      ASSERT_FALSE(error->locations.empty()) << "seed " << seed << " violates: " << error->reason;
      ++rejected_count;
    }
    ASSERT_EQ(FindDifferenceOnAnyEngine(request, expected), "") << "seed " << seed << "\n"
                                                                << DescribeRequest(request);
  }
  EXPECT_LT(rejected_count, request_count / 2)
      << "too many requests are rejected for the results to be tested";
}

INSTANTIATE_TEST_SUITE_P(, TablePropertyTest, testing::ValuesIn(MakeTableConfigs()),
                         testing::PrintToStringParamName());

void CollectArrays(const ColumnChunk& chunk, std::vector<const ColumnChunk*>& arrays) {
  arrays.push_back(&chunk);
  for (const ColumnChunk& child : chunk.children) CollectArrays(child, arrays);
  if (chunk.dictionary) CollectArrays(*chunk.dictionary, arrays);
}

// Returns every chunk of `request`, with their children and dictionaries.
std::vector<const ColumnChunk*> ListArrays(const Request& request) {
  std::vector<const ColumnChunk*> arrays;
  for (const Table& table : request.tables) {
    for (const std::vector<ColumnChunk>& chunks : table.columns) {
      for (const ColumnChunk& chunk : chunks) CollectArrays(chunk, arrays);
    }
  }
  return arrays;
}

TEST(RandomTablesTest, ValidRequestsHaveEveryFormatSliced) {
  std::set<std::string> missing = {"n",   "b",       "c",  "C",  "s",   "S",   "i",         "I",
                                   "l",   "L",       "e",  "f",  "g",   "d:",  "u",         "U",
                                   "z",   "Z",       "vu", "vz", "w:",  "+l",  "+L",        "+m",
                                   "+w:", "_pli128", "+s", "+r", "+vl", "+vL", "dictionary"};
  for (int seed = 0; seed < 1000 && !missing.empty(); ++seed) {
    RandomGenerator rng(seed);
    const Request request = GenerateTableRequest(rng, kTiny);
    if (std::holds_alternative<ExpectedError>(RunReference(request))) continue;
    for (const ColumnChunk* array : ListArrays(request)) {
      if (array->offset == 0 || array->length == 0) continue;
      const std::string& format = array->format;
      const std::string prefix = format.substr(0, format.find(':') + 1);
      missing.erase(array->dictionary ? "dictionary" : (prefix.empty() ? format : prefix));
    }
  }
  EXPECT_EQ(missing, std::set<std::string>());
}

// The output limit is small, because a corrupted size may be valid and large.
class UntrustedTableTest : public testing::Test {
 protected:
  absl::StatusOr<Result> RunAndCheck(const Request& request, int seed) {
    absl::StatusOr<Result> result =
        CompileAndRun(seed % 2 == 0 ? serial : parallel, request, {.key_health = seed % 3 == 0});
    EXPECT_EQ(FindInvariantViolation(result), "") << "seed " << seed << "\n"
                                                  << DescribeRequest(request);
    return result;
  }

  void TearDown() override {
    EXPECT_EQ(allocator->counts().overruns, 0);
    EXPECT_EQ(allocator->counts().live_blocks, 0);
  }

  std::shared_ptr<StrictAllocator> allocator = std::make_shared<StrictAllocator>();
  Engine serial{{.max_output_bytes = 4 << 20, .allocator = allocator}};
  Engine parallel{
      {.threads = 3, .min_task_size = 20, .max_output_bytes = 4 << 20, .allocator = allocator}};
};

TEST_F(UntrustedTableTest, CorruptionGivesAResultOrAnError) {
  constexpr int kCorruptionsPerRequest = 20;
  const int request_count = 500 * GetRoundCount();
  int rejected_count = 0;
  int run_count = 0;
  for (int seed = 0; seed < request_count && !HasFailure(); ++seed) {
    RandomGenerator rng(seed);
    const Request valid = GenerateTableRequest(rng, seed % 25 == 0 ? kMediumTables : kTiny);
    if (!RunAndCheck(valid, seed).ok()) continue;
    for (int index = 0; index < kCorruptionsPerRequest; ++index, ++run_count) {
      Request request{.plan = valid.plan, .tables = valid.tables};
      Table& table = request.tables[rng.UniformBelow(std::ssize(request.tables))];
      for (int64_t count = rng.Choose({1, 1, 2, 4}); count > 0; --count) CorruptTable(rng, table);
      rejected_count += !RunAndCheck(request, seed).ok();
    }
  }
  EXPECT_GT(rejected_count, run_count / 5);
  EXPECT_LT(rejected_count, run_count * 4 / 5);
}

// Overwrites random bytes of `buffers`, and restores each a little later, until `stop` is
// requested.
void MutateBuffers(const std::stop_token& stop, const std::vector<Array<char>>& buffers) {
  for (RandomGenerator rng(1); !stop.stop_requested();) {
    const Array<char>& buffer = buffers[rng.UniformBelow(std::ssize(buffers))];
    char* byte = const_cast<char*>(&buffer[rng.UniformBelow(buffer.size())]);
    const char original = *byte;
    for (int64_t remaining = rng.LogUniform(300); remaining > 0; --remaining) {
      WriteUninstrumented(byte, rng.Choose<char>({0, '|', '\x7F', '\x80', '\xFF', original}));
    }
    WriteUninstrumented(byte, original);
  }
}

TEST_F(UntrustedTableTest, ConcurrentWritesGiveAResultOrAnError) {
  int changed_count = 0;
  for (int seed = 0; seed < 40 * GetRoundCount() && !HasFailure(); ++seed) {
    RandomGenerator rng(seed);
    const Request request = GenerateTableRequest(rng, kMediumTables);
    const ExpectedResult expected = RunReference(request);
    std::vector<Array<char>> buffers;
    for (const ColumnChunk* array : ListArrays(request)) buffers.append_range(array->buffers);
    std::erase_if(buffers, [](const Array<char>& buffer) { return buffer.empty(); });
    if (buffers.empty() || std::holds_alternative<ExpectedError>(expected)) continue;
    const RunOptions options{.key_health = seed % 3 == 0};
    std::jthread writer(MutateBuffers, buffers);
    for (int round = 0; round < 40; ++round) {
      changed_count += !FindDifference(RunAndCheck(request, seed), expected, options).empty();
    }
    writer = {};
    EXPECT_EQ(FindDifference(RunAndCheck(request, seed), expected, options), "") << "seed " << seed;
  }
  EXPECT_GT(changed_count, 0) << "no run observed a write";
}

TEST(TableMemoryTest, ResultSharesNoMemoryWithTheTables) {
  for (int seed = 0; seed < 200; ++seed) {
    RandomGenerator rng(seed);
    const Request request = GenerateTableRequest(rng, kTiny);
    const absl::StatusOr<Result> result = CompileAndRun(Engine(), request);
    for (const ColumnChunk* array : ListArrays(request)) {
      for (const Array<char>& buffer : array->buffers) {
        std::fill_n(const_cast<char*>(buffer.data()), buffer.size(), '\x5A');
      }
    }
    ASSERT_EQ(FindDifference(result, RunReference(request)), "") << "seed " << seed;
  }
}

}  // namespace
}  // namespace sparseprep::test
