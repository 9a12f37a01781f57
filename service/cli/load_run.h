#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "service/cli/load_requests.h"
#include "sparseprep/client.h"

namespace sparseprep {

struct LoadSchedule {
  // No request starts after either bound is reached.
  int request_count = 10'000;
  std::chrono::duration<double> duration = std::chrono::seconds(10);

  // The number of caller threads. Each waits for its reply before it sends another request.
  int concurrency = 1;

  // Requests per second, for an open-loop test. Each request's latency is measured from its
  // scheduled time, so it includes any wait for a free caller.
  std::optional<double> rate;
};

// Totals over the completed requests. Only `failures` includes requests that failed.
struct LoadStatistics {
  struct Failures {
    int64_t count = 0;
    std::string first_message;
  };

  double seconds = 0;
  std::vector<float> latencies;  // In seconds.
  int64_t retry_count = 0;
  int64_t id_count = 0;
  int64_t request_bytes = 0;
  int64_t reply_bytes = 0;
  std::vector<Reply::Timing> server_totals;
  std::map<absl::StatusCode, Failures> failures;
  // Scheduled requests that were still waiting for a free caller when the run ended.
  int64_t unsent_count = 0;

  int64_t CountFailures() const;
};

// Runs a load test on its own threads. The destructor waits for the test to complete.
class LoadRun {
 public:
  struct Progress {
    double seconds;
    int64_t success_count;
    int64_t failure_count;
  };

  // `clients` and `load` must outlive it.
  LoadRun(std::span<const Client> clients, const LoadRequests& load, const LoadSchedule& schedule);

  // Returns whether the run has ended.
  bool WaitForCompletion(std::chrono::milliseconds timeout);

  Progress GetProgress() const;
  LoadStatistics GetStatistics() const;

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  Seconds GetElapsedTime() const { return Clock::now() - start_; }
  // Returns when request `index` should start, relative to `start_`. Requires `schedule_.rate`.
  Seconds GetScheduledTime(int64_t index) const;
  void SendRequests(const Client& client);
  void RecordReply(const absl::StatusOr<Reply>& reply, const LoadRequest& request, Seconds latency);

  const LoadRequests& load_;
  const LoadSchedule schedule_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<int64_t> next_request_index_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable completed_;
  int active_caller_count_;
  LoadStatistics statistics_;

  std::vector<std::jthread> caller_threads_;
};

}  // namespace sparseprep
