#include "tests/soak/workload.h"

#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>
#include <string>
#include <utility>

#include "tests/soak/text_log.h"
#include "tests/support/compare.h"

namespace sparseprep::soak {
namespace {

constexpr int32_t kTableRows = 1'000'000;
constexpr int32_t kIdsPerRow = 16;

Batch GenerateBatch(int64_t id_count, int32_t id_limit, std::mt19937& random) {
  const Keys keys = {"a", "b"};
  std::vector<int32_t> lengths(id_count / kIdsPerRow);
  std::ranges::generate(lengths, [&] { return random() % (2 * kIdsPerRow + 1); });
  std::vector<int32_t> values(std::accumulate(lengths.begin(), lengths.end(), size_t{0}));
  std::ranges::generate(values, [&] { return random() % id_limit; });
  return {.keys = keys, .lengths = Array(std::move(lengths)), .values = Array(std::move(values))};
}

Plan MakePlan(std::vector<Stage> stages) {
  return {.tables = {{"a", kTableRows}, {"b", kTableRows}}, .stages = std::move(stages)};
}

}  // namespace

Workload::Workload(Profile profile) {
  std::mt19937 random(1);
  for (const auto& [id_count, frequency] : {std::pair{1 << 20, 1}, {1 << 17, 8}, {1 << 10, 16}}) {
    const auto make_batch = [&](int64_t size) { return GenerateBatch(size, kTableRows, random); };
    AddCase({MakePlan({Partition{.shards = 8}}), {make_batch(id_count)}}, frequency);
    AddCase({MakePlan({Merge{}, Partition{.shards = 3}}),
             {make_batch(id_count / 2), make_batch(id_count / 2)}},
            frequency);
    AddCase({MakePlan({Hash{}, Partition{.shards = 4}}), {make_batch(id_count)}}, frequency);
    AddCase({MakePlan({Dedup{}}), {make_batch(id_count)}}, frequency);
    AddCase(GenerateTextLogRequest(id_count / 32, random), frequency);
  }
  if (profile == Profile::kMemoryPressure) {
    AddCase({MakePlan({Partition{.shards = 8}}), {GenerateBatch(6 << 20, kTableRows, random)}}, 1);
  }
  AddCase({MakePlan({Partition{.shards = 8}}), {GenerateBatch(1 << 10, 2 * kTableRows, random)}},
          2);
  test::Request text_as_ids = GenerateTextLogRequest(/*row_count=*/32, random);
  text_as_ids.plan.stages = {Extract{}};
  AddCase(std::move(text_as_ids), 1);
  AddCase({MakePlan({Merge{.pad_to = 1 << 26}}), {GenerateBatch(1 << 10, kTableRows, random)}}, 2,
          /*within_limits=*/false);
  std::ranges::shuffle(schedule_, random);
}

void Workload::AddCase(test::Request request, int frequency, bool within_limits) {
  schedule_.insert(schedule_.end(), frequency, cases_.size());
  const EncodedPlan plan(request.plan);
  Case& added = cases_.emplace_back(Case{.request = std::move(request), .plan = plan});
  if (within_limits) added.expected = test::RunReference(added.request);
}

void Workload::SendRequests(const Client& client, int caller_index, const std::stop_token& stop,
                            CallCounters& counters) const {
  for (size_t schedule_index = size_t{37} * caller_index; !stop.stop_requested();
       ++schedule_index) {
    const Case& test_case = cases_[schedule_[schedule_index % schedule_.size()]];
    const test::Request& request = test_case.request;
    const CallOptions options{.narrow_ids = true};
    const absl::StatusOr<Reply> reply =
        request.tables.empty() ? client.Process(test_case.plan, request.batches, options)
                               : client.ProcessTables(test_case.plan, request.tables, options);
    const absl::Status& status = reply.status();
    if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) {
      if (counters.failed_calls++ == 0) std::cerr << "failed after retries: " << status << '\n';
      continue;
    }
    std::string difference;
    if (test_case.expected) {
      const absl::StatusOr<Result> result =
          reply.ok() ? absl::StatusOr<Result>(reply->result) : status;
      difference = test::FindDifference(result, *test_case.expected, {.narrow_ids = true});
    } else if (!absl::IsResourceExhausted(status)) {
      difference = "expected RESOURCE_EXHAUSTED, got " + status.ToString();
    }
    if (!difference.empty()) {
      if (counters.incorrect_responses++ == 0) {
        std::cerr << "incorrect response: " << difference << '\n';
      }
    } else if (reply.ok()) {
      ++counters.correct_responses;
      if (!request.tables.empty()) {
        ++(reply->shared_request_bytes > 0 ? counters.shared_table_responses
                                           : counters.inline_table_responses);
      }
      counters.retries += reply->retries;
      counters.id_count += static_cast<int64_t>(Size(reply->result.batch.values));
    } else {
      ++counters.correct_rejections;
    }
  }
}

}  // namespace sparseprep::soak
