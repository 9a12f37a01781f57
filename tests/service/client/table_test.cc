// The C++ client's calls with tables, against a server in this process.

#include <unistd.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "service/codec/wire/wire_reader.h"
#include "service/server/rpc/server.h"
#include "sparseprep/client.h"
#include "sparseprep/error_location.h"
#include "tests/soak/table_mutator.h"
#include "tests/soak/text_log.h"
#include "tests/support/columns.h"
#include "tests/support/compare.h"
#include "tests/support/random_tables.h"

namespace sparseprep::test {
namespace {

// Returns an int64 array whose element `i` is `i % period`.
ColumnChunk MakeIdChunk(int64_t length, int64_t period = INT64_MAX) {
  std::vector<int64_t> ids(length);
  for (int64_t index = 0; index < length; ++index) ids[index] = index % period;
  return MakeNumberChunk("l", ids);
}

// The engine takes any bytes as a token or separator, but a serialized plan has only UTF-8.
bool IsSerializable(const Feature& input) {
  if (const auto* cross = std::get_if<feature::Cross>(&input.kind)) {
    return std::ranges::all_of(cross->inputs, IsSerializable);
  }
  if (const auto* text = std::get_if<feature::Text>(&input.kind))
    return IsValidUtf8(text->separator);
  const auto* vocabulary = std::get_if<feature::Vocabulary>(&input.kind);
  const auto* tokens =
      vocabulary ? std::get_if<std::vector<std::string>>(&vocabulary->tokens) : nullptr;
  return tokens == nullptr || std::ranges::all_of(*tokens, IsValidUtf8);
}

class TableClientTest : public testing::Test {
 protected:
  const std::string socket_path = testing::TempDir() + "tables-" + std::to_string(getpid());
  const std::unique_ptr<Server> server =
      Server::Start({.listen = "unix:" + socket_path, .threads = 2, .max_request_bytes = 8 << 20})
          .value();
  const Client shared_client{{.address = server->address()}};
  const Client inline_client{{.address = server->address(), .shared_memory = false}};
  const EncodedPlan column_a_plan{Plan{.stages = {Extract{.features = {{.key = "a"}}}}}};
};

TEST_F(TableClientTest, RandomRequestsMatchTheReference) {
  constexpr Scale kSmall{.max_batches = 3, .max_keys = 4, .max_samples = 30, .max_ids = 200};
  constexpr Scale kLarge{.max_batches = 2, .max_keys = 3, .max_samples = 3000, .max_ids = 9000};
  int shared_count = 0;
  for (int seed = 0; seed < 200; ++seed) {
    RandomGenerator rng(seed);
    const Request request = GenerateTableRequest(rng, seed % 5 == 0 ? kLarge : kSmall);
    if (!std::ranges::all_of(std::get<Extract>(request.plan.stages[0]).features, IsSerializable))
      continue;
    const ExpectedResult expected = RunReference(request);
    const bool enabled = rng.BernoulliOneIn(2);
    for (const Client* client : {&shared_client, &inline_client}) {
      const absl::StatusOr<Reply> reply =
          client->ProcessTables(EncodedPlan(request.plan), request.tables,
                                {.narrow_ids = enabled, .offsets = enabled, .key_health = enabled});
      const absl::StatusOr<Result> result =
          reply.ok() ? absl::StatusOr<Result>(reply->result) : reply.status();
      ASSERT_EQ(FindDifference(result, expected,
                               {.narrow_ids = enabled, .offsets = enabled, .key_health = enabled}),
                "")
          << "seed " << seed << "\n"
          << DescribeRequest(request);
      shared_count += reply.ok() && reply->shared_request_bytes > 0;
    }
  }
  EXPECT_GT(shared_count, 0);
}

TEST_F(TableClientTest, SendsOnlyTheRequiredColumnsAndTheRowsOfASlice) {
  Table table = MakeTable({{"unused", MakeIdChunk(100'000)}, {"a", MakeIdChunk(100'000)}});
  EXPECT_EQ(inline_client.ProcessTables(column_a_plan, table).value().request_bytes / 1000, 800);
  const Reply shared_reply = shared_client.ProcessTables(column_a_plan, table).value();
  EXPECT_EQ(shared_reply.shared_request_bytes, 800'000);
  EXPECT_LT(shared_reply.request_bytes + shared_reply.reply_bytes, 1000);

  table.row_count = 2;
  for (std::vector<ColumnChunk>& chunks : table.columns) {
    chunks[0].offset = 500;
    chunks[0].length = 2;
  }
  const Reply slice_reply = inline_client.ProcessTables(column_a_plan, table).value();
  EXPECT_LT(slice_reply.request_bytes, 200);
  EXPECT_EQ(Widen(slice_reply.result.batch.values), (std::vector<int64_t>{500, 501}));
}

TEST_F(TableClientTest, OutputsOfUniqueSurviveTheReuseOfTheirSegment) {
  constexpr int64_t kRowCount = 10'000;
  const EncodedPlan plan(Plan{.stages = {Extract{}, Unique{}}});
  const Reply reply =
      shared_client.ProcessTables(plan, MakeTable({{"a", MakeIdChunk(kRowCount, 7)}})).value();
  ASSERT_GT(reply.shared_reply_bytes, 0);
  const auto& reverse_indices = std::get<Array<int64_t>>(reply.result.reverse_indices.value());
  const Array<int32_t>& original_lengths = reply.result.original_lengths.value();
  // Arrays that are left in the segment would share one owner.
  EXPECT_NE(reverse_indices.owner(), original_lengths.owner());

  ASSERT_TRUE(
      shared_client.ProcessTables(plan, MakeTable({{"a", MakeIdChunk(kRowCount, 3)}})).ok());
  EXPECT_EQ(reverse_indices[kRowCount - 1], (kRowCount - 1) % 7);
  EXPECT_EQ(std::ranges::count(original_lengths, 1), kRowCount);
}

TEST_F(TableClientTest, ErrorsNameTheTableAndColumn) {
  const EncodedPlan plan(Plan{.stages = {Extract{}, Merge{}}});
  std::vector<Table> tables(2, MakeTable({{"a", MakeNumberChunk<double>("g", {1, 2})}}));
  tables[1].columns[0][0] = MakeNumberChunk<double>("g", {1, 2.5});
  const absl::Status server_error = inline_client.ProcessTables(plan, tables).status();
  EXPECT_TRUE(absl::IsInvalidArgument(server_error)) << server_error;
  EXPECT_EQ(GetErrorLocation(server_error), (ErrorLocation{.batch = 1, .key = "a", .row = 1}));

  tables[1].columns[0][0].buffers[1] = {};
  const absl::Status client_error = inline_client.ProcessTables(plan, tables).status();
  EXPECT_TRUE(absl::StartsWith(client_error.message(), "table 1, column \"a\": ")) << client_error;
  EXPECT_EQ(GetErrorLocation(client_error), (ErrorLocation{.batch = 1, .key = "a"}));
}

TEST_F(TableClientTest, AnOversizedTableIsRejectedBeforeItIsSent) {
  const Table table = MakeTable({{"a", MakeIdChunk(2'500'000)}});
  for (const Client* client : {&shared_client, &inline_client}) {
    const absl::Status status = client->ProcessTables(column_a_plan, table).status();
    EXPECT_TRUE(absl::IsResourceExhausted(status));
    EXPECT_TRUE(absl::StrContains(status.message(), "at least 20000000 bytes")) << status;
  }
  EXPECT_EQ(inline_client.Describe().value().limits.max_table_parts,
            RequestLimits().max_table_parts);
}

TEST_F(TableClientTest, ATableThatChangesInSharedMemoryAffectsOnlyItsOwnCall) {
  std::mt19937 random(1);
  const Request request = soak::GenerateTextLogRequest(2000, random);
  soak::TableMutator mutator(socket_path);
  for (int call = 0; call < 200; ++call) ASSERT_EQ(mutator.SendRequest(request), absl::OkStatus());
  EXPECT_GT(mutator.rejection_count(), 0);

  const Reply reply =
      shared_client.ProcessTables(EncodedPlan(request.plan), request.tables).value();
  EXPECT_EQ(FindDifference(reply.result, RunReference(request)), "");
}

}  // namespace
}  // namespace sparseprep::test
