#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <vector>

#include "sparseprep/client.h"
#include "tests/support/reference.h"

namespace sparseprep::soak {

struct CallCounters {
  std::atomic<int64_t> correct_responses;
  // The correct responses to tables that were sent inline, and in shared memory.
  std::atomic<int64_t> inline_table_responses;
  std::atomic<int64_t> shared_table_responses;
  std::atomic<int64_t> correct_rejections;
  std::atomic<int64_t> incorrect_responses;
  std::atomic<int64_t> failed_calls;
  std::atomic<int64_t> retries;
  // The total number of ids in correct responses.
  std::atomic<int64_t> id_count;
};

// Batches and tables of mixed sizes and plans, a few of them invalid. The reference implementation
// computes the expected result of each.
class Workload {
 public:
  // kMemoryPressure adds a request that needs 40% of a replica's memory budget.
  enum class Profile { kDefault, kMemoryPressure };

  explicit Workload(Profile profile);

  // Sends requests sequentially until `stop` is requested, and checks each response. `caller_index`
  // determines the starting offset in the schedule.
  void SendRequests(const Client& client, int caller_index, const std::stop_token& stop,
                    CallCounters& counters) const;

  // A request whose response has several megabytes.
  const test::Request& large_request() const { return cases_.front().request; }

 private:
  struct Case {
    test::Request request;
    EncodedPlan plan;
    // Absent if the request exceeds a server limit.
    std::optional<test::ExpectedResult> expected;
  };

  void AddCase(test::Request request, int frequency, bool within_limits = true);

  std::vector<Case> cases_;
  std::vector<size_t> schedule_;  // Indices into `cases_`.
};

}  // namespace sparseprep::soak
