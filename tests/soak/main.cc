// Overloads servers on this host, injects faults, and checks every response.
// docs/reliability.md describes the test.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <exception>
#include <filesystem>
#include <iostream>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/soak/fault_injection.h"
#include "tests/soak/server_process.h"
#include "tests/soak/table_mutator.h"
#include "tests/soak/text_log.h"
#include "tests/soak/workload.h"

namespace sparseprep::soak {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kMemoryBudgetBytes = 256 * kMiB;
constexpr int kReplicaCount = 2;
constexpr int kMaxQueuedRequests = 4;
// Each replica has a worker and a queue for large requests, and the same for small ones.
constexpr int kCallCapacity = kReplicaCount * 2 * (1 + kMaxQueuedRequests);
constexpr int kCallerCount = 4 * kCallCapacity;
constexpr int kClientCount = 8;
constexpr int kSharedMemoryCallerCount = 4;
// Each replica runs twice, and the server for shared memory once.
constexpr int kProcessCount = 2 * kReplicaCount + 1;

constexpr double kMinGoodputRatio = 0.9;
constexpr int64_t kMaxResidentGrowthBytes = kMemoryBudgetBytes / 20;

class SoakTest {
 public:
  explicit SoakTest(Seconds duration) : duration_(duration) {
    for (auto& server : servers_) StartServer(server, "127.0.0.1:0");
    const ClientOptions options{.address = servers_[0]->address() + "," + servers_[1]->address(),
                                .allocator = std::make_shared<BufferPool>()};
    for (int i = 0; i < kClientCount; ++i) clients_.emplace_back(options);
  }

  // Returns whether every check passed.
  bool Run() {
    const double peak_goodput = MeasurePeakGoodput(workload_, /*fraction=*/0.025);
    std::vector<std::jthread> stalling_threads;
    for (const auto& server : servers_) {
      for (const StallPhase phase : {StallPhase::kSending, StallPhase::kReading}) {
        stalling_threads.emplace_back([this, phase,
                                       address = server->address()](const std::stop_token& stop) {
          while (!stop.stop_requested()) {
            const bool cancelled =
                StallCall(address, workload_.large_request(), phase, std::chrono::seconds(4));
            (phase == StallPhase::kSending ? cancelled_senders_ : cancelled_readers_) += cancelled;
          }
        });
      }
    }
    const double goodput = MeasureGoodput(workload_, kCallerCount, [&] { InjectFaults(); });
    stalling_threads.clear();

    const Workload pressure_workload(Workload::Profile::kMemoryPressure);
    const double pressure_peak_goodput = MeasurePeakGoodput(pressure_workload, /*fraction=*/0.01);
    const double pressure_goodput =
        MeasureGoodput(pressure_workload, kCallerCount, [&] { Sleep(/*fraction=*/0.05); });
    for (auto& server : servers_) StopServer(*server);
    RunSharedMemoryPhase();
    return PrintReport(peak_goodput, goodput, pressure_goodput / pressure_peak_goodput);
  }

 private:
  static void StartServer(std::optional<ServerProcess>& server, const std::string& address) {
    server.emplace(address, std::vector<std::string>{
                                "--threads=1", absl::StrCat("--memory-budget=", kMemoryBudgetBytes),
                                absl::StrCat("--max-queued-requests=", kMaxQueuedRequests),
                                "--transfer-timeout=3"});
  }

  void StopServer(ServerProcess& server) {
    peak_resident_bytes_ = std::max(peak_resident_bytes_, server.peak_resident_bytes());
    memory_rejections_ +=
        std::llround(server.ReadMetric(R"(sparseprep_refusals_total{reason="memory"})"));
    clean_exits_ += server.Stop();
  }

  // Sleeps for `fraction` of the test's duration, and for at least 2 seconds.
  void Sleep(double fraction) const {
    std::this_thread::sleep_for(std::max(duration_ * fraction, Seconds(2)));
  }

  // Returns the highest goodput with too few callers to overload the servers.
  double MeasurePeakGoodput(const Workload& workload, double fraction) {
    double peak_goodput = 0;
    for (const int caller_count : {2, 4, 8}) {
      peak_goodput =
          std::max(peak_goodput, MeasureGoodput(workload, caller_count, [&] { Sleep(fraction); }));
    }
    return peak_goodput;
  }

  // Returns the ids per second in correct responses while `action` runs.
  template <class Action>
  double MeasureGoodput(const Workload& workload, int caller_count, Action action) {
    const Clock::time_point start = Clock::now();
    const int64_t initial_id_count = counters_.id_count;
    std::vector<std::jthread> callers(caller_count);
    for (int i = 0; i < caller_count; ++i) {
      callers[i] = std::jthread([this, &workload, i](const std::stop_token& stop) {
        workload.SendRequests(clients_[i % kClientCount], i, stop, counters_);
      });
    }
    action();
    const double rate = static_cast<double>(counters_.id_count - initial_id_count) /
                        Seconds(Clock::now() - start).count();
    for (std::jthread& caller : callers) caller.request_stop();
    return rate;
  }

  // Drops connections, restarts each replica once and samples resident memory. The restarts happen
  // early, so that the new processes run long enough to reveal a leak.
  void InjectFaults() {
    const Clock::time_point start = Clock::now();
    int restart_count = 0;
    for (size_t second = 0; Clock::now() - start < duration_; ++second) {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      if (second % 2 == 0) {
        dropped_connections_ +=
            DropConnection(servers_[second / 2 % kReplicaCount]->port(), second / 4);
      }
      if (restart_count == kReplicaCount) {
        resident_samples_.push_back(
            std::max(servers_[0]->resident_bytes(), servers_[1]->resident_bytes()));
      } else if (Clock::now() - start > duration_ * (restart_count + 1) / 10) {
        std::optional<ServerProcess>& server = servers_[restart_count++];
        StopServer(*server);
        StartServer(server, std::string(server->address()));
      }
    }
  }

  // Sends the workload through shared memory, while another client modifies its own tables there.
  void RunSharedMemoryPhase() {
    const std::string socket_path =
        std::filesystem::temp_directory_path() / absl::StrCat("sparseprep-soak-", getpid());
    std::optional<ServerProcess> server;
    StartServer(server, "unix:" + socket_path);
    const Client client({.address = server->address()});
    std::vector<std::jthread> callers(kSharedMemoryCallerCount);
    for (int i = 0; i < kSharedMemoryCallerCount; ++i) {
      callers[i] = std::jthread([&, i](const std::stop_token& stop) {
        workload_.SendRequests(client, i, stop, counters_);
      });
    }
    callers.emplace_back([&](const std::stop_token& stop) { MutateTables(socket_path, stop); });
    Sleep(/*fraction=*/0.05);
    callers.clear();
    clean_exits_ += server->Stop();
  }

  void MutateTables(const std::string& socket_path, const std::stop_token& stop) {
    std::mt19937 random(1);
    const test::Request request = GenerateTextLogRequest(/*row_count=*/4096, random);
    TableMutator mutator(socket_path);
    while (!stop.stop_requested()) {
      const absl::Status status = mutator.SendRequest(request);
      if (!status.ok() && counters_.incorrect_responses++ == 0) {
        std::cerr << "incorrect response to a modified table: " << status << '\n';
      }
    }
    modified_table_replies_ = mutator.reply_count();
    modified_table_rejections_ = mutator.rejection_count();
  }

  // Averages the larger replica's resident bytes over one `quarter` (0 to 3) of the samples.
  int64_t ComputeMeanResidentBytes(size_t quarter) const {
    const size_t size = resident_samples_.size() / 4;
    const auto samples = std::span(resident_samples_).subspan(quarter * size, size);
    return std::accumulate(samples.begin(), samples.end(), int64_t{0}) /
           std::max<int64_t>(std::ssize(samples), 1);
  }

  bool PrintReport(double peak_goodput, double goodput, double pressure_goodput_ratio) const {
    bool passed = true;
    const auto print_row = [&](const char* name, const auto& value, bool ok = true) {
      absl::PrintF("| %s | %s%s |\n", name, absl::StrCat(value), ok ? "" : " FAILED");
      passed &= ok;
    };
    const auto format_mib = [](int64_t bytes) { return absl::StrCat(bytes / kMiB, " MiB"); };
    const auto format_rate = [](double ids_per_second) {
      return absl::StrFormat("%.1f M ids/s", ids_per_second / 1e6);
    };
    print_row("Minutes of overload", duration_.count() / 60);
    print_row("Correct responses", counters_.correct_responses.load(),
              counters_.correct_responses > 0);
    print_row("Of those, to tables: inline, in shared memory",
              absl::StrCat(counters_.inline_table_responses.load(), ", ",
                           counters_.shared_table_responses.load()),
              counters_.inline_table_responses > 0 && counters_.shared_table_responses > 0);
    print_row("Tables modified during a call: processed, rejected",
              absl::StrCat(modified_table_replies_, ", ", modified_table_rejections_),
              modified_table_rejections_ > 0);
    print_row("Invalid requests correctly rejected", counters_.correct_rejections.load(),
              counters_.correct_rejections > 0);
    print_row("Incorrect responses", counters_.incorrect_responses.load(),
              counters_.incorrect_responses == 0);
    print_row("Calls failed after retries", counters_.failed_calls.load(),
              counters_.failed_calls == 0);
    print_row("Retries", counters_.retries.load(), counters_.retries > 0);
    print_row("Rejections for memory", memory_rejections_, memory_rejections_ > 0);
    print_row("Stalled readers cancelled", cancelled_readers_.load(), cancelled_readers_ > 0);
    print_row("Stalled senders cancelled", cancelled_senders_.load(), cancelled_senders_ > 0);
    print_row("Connections dropped", dropped_connections_, dropped_connections_ > 0);
    print_row("Exits with 0 on SIGTERM", absl::StrCat(clean_exits_, " of ", kProcessCount),
              clean_exits_ == kProcessCount);
    print_row(
        "Peak resident memory",
        absl::StrCat(format_mib(peak_resident_bytes_), " of ", format_mib(kMemoryBudgetBytes)),
        peak_resident_bytes_ <= kMemoryBudgetBytes);
    print_row(
        "Mean resident memory, second and last quarter",
        absl::StrCat(format_mib(ComputeMeanResidentBytes(1)), ", ",
                     format_mib(ComputeMeanResidentBytes(3))),
        ComputeMeanResidentBytes(1) > 0 &&
            ComputeMeanResidentBytes(3) - ComputeMeanResidentBytes(1) <= kMaxResidentGrowthBytes);
    print_row("Peak goodput without overload", format_rate(peak_goodput));
    print_row("Goodput",
              absl::StrFormat("%s, %.0f%% of the peak", format_rate(goodput),
                              100 * goodput / peak_goodput),
              goodput >= kMinGoodputRatio * peak_goodput);
    print_row("Goodput under memory pressure",
              absl::StrFormat("%.0f%% of that workload's peak", 100 * pressure_goodput_ratio));
    return passed;
  }

  const Seconds duration_;
  const Workload workload_{Workload::Profile::kDefault};
  std::array<std::optional<ServerProcess>, kReplicaCount> servers_;
  std::vector<Client> clients_;

  CallCounters counters_;
  std::atomic<int> cancelled_readers_ = 0;
  std::atomic<int> cancelled_senders_ = 0;
  int dropped_connections_ = 0;
  int clean_exits_ = 0;
  int64_t modified_table_replies_ = 0;
  int64_t modified_table_rejections_ = 0;
  int64_t memory_rejections_ = 0;
  int64_t peak_resident_bytes_ = 0;
  std::vector<int64_t> resident_samples_;
};

// Returns the value of --minutes, or nullopt if `arguments` are invalid.
std::optional<double> ParseMinutes(const std::vector<std::string>& arguments) {
  double minutes = 10;
  if (arguments.empty()) return minutes;
  const bool valid = arguments.size() == 2 && arguments[0] == "--minutes" &&
                     absl::SimpleAtod(arguments[1], &minutes) && minutes >= 0.25 && minutes <= 60;
  return valid ? std::optional(minutes) : std::nullopt;
}

}  // namespace
}  // namespace sparseprep::soak

int main(int argc, char** argv) try {
  const std::optional<double> minutes = sparseprep::soak::ParseMinutes({argv + 1, argv + argc});
  if (!minutes) {
    std::cerr << "Usage: sparseprep_soak [--minutes N], from 0.25 to 60; the default is 10\n";
    return 2;
  }
  return sparseprep::soak::SoakTest(sparseprep::soak::Seconds(*minutes * 60)).Run() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
