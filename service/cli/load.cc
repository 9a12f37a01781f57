#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "service/cli/commands.h"
#include "service/cli/json.h"
#include "service/cli/load_report.h"

namespace sparseprep {
namespace {

std::atomic<int> stop_signal = 0;

// Connects before the clock starts, so that no latency includes connection setup.
absl::StatusOr<std::vector<Client>> ConnectClients(const LoadCommand& command) {
  ClientOptions options = command.client;
  options.allocator = std::make_shared<BufferPool>();
  std::vector<Client> clients;
  while (std::ssize(clients) < std::min(command.connection_count, command.schedule.concurrency)) {
    const Client& client = clients.emplace_back(options);
    const absl::Status health = client.CheckHealth();
    // With retries, one available replica is enough.
    if (!health.ok()) SP_RETURN_IF_ERROR(options.retry ? client.Describe().status() : health);
  }
  return clients;
}

void PrintStartMessage(const LoadCommand& command) {
  const LoadSchedule& schedule = command.schedule;
  absl::FPrintF(stderr, "loading %s at %s, until %d requests or %g s\n", command.client.address,
                schedule.rate ? absl::StrFormat("%g requests/s", *schedule.rate)
                              : absl::StrFormat("concurrency %d", schedule.concurrency),
                schedule.request_count, schedule.duration.count());
}

// Prints progress every second. Returns false if a signal arrives before the run completes.
bool ShowProgress(LoadRun& run) {
  for (double next_second = 1; !run.WaitForCompletion(std::chrono::milliseconds(50));) {
    if (stop_signal != 0) return false;
    const LoadRun::Progress progress = run.GetProgress();
    if (progress.seconds < next_second) continue;
    absl::FPrintF(stderr, "%4.0f s: %d succeeded, %d failed\n", progress.seconds,
                  progress.success_count, progress.failure_count);
    next_second = std::floor(progress.seconds) + 1;
  }
  return true;
}

absl::Status PrintSummary(const LoadStatistics& statistics, bool json) {
  SP_ASSIGN_OR_RETURN(const std::string summary,
                      json ? FormatJsonSummary(statistics) : FormatTextSummary(statistics));
  return PrintToStdout(summary);
}

}  // namespace

absl::Status RunLoadCommand(const LoadCommand& command) {
  SP_ASSIGN_OR_RETURN(const LoadRequests load, command.file.empty()
                                                   ? GenerateRequests(command.shape)
                                                   : ReadRequests(command.file));
  SP_ASSIGN_OR_RETURN(const std::vector<Client> clients, ConnectClients(command));
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int received) { stop_signal = received; });
  }
  PrintStartMessage(command);

  LoadRun run(clients, load, command.schedule);
  const bool completed = ShowProgress(run);
  const LoadStatistics statistics = run.GetStatistics();
  const absl::Status print_status = PrintSummary(statistics, command.json);
  // Returning would wait for the calls in flight, for as long as their timeout.
  if (!completed) std::_Exit(128 + stop_signal);
  SP_RETURN_IF_ERROR(print_status);
  if (statistics.CountFailures() == 0) return absl::OkStatus();
  return absl::UnknownError(absl::StrCat(statistics.CountFailures(), " of the requests failed"));
}

}  // namespace sparseprep
