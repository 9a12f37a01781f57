#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "google/protobuf/stubs/common.h"
#include "service/cli/commands.h"
#include "service/common/address.h"
#include "service/common/log.h"
#include "sparseprep/vector_target.h"

#if GOOGLE_PROTOBUF_VERSION < 4022000
#include "google/protobuf/stubs/logging.h"
#endif

namespace sparseprep {
namespace {

// Returns a descriptor that is readable once a stop signal has arrived. Threads inherit the signal
// mask, so this must run before any thread starts.
int OpenStopSignalFd(bool ignore_interrupt) {
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  if (ignore_interrupt) {
    std::signal(SIGINT, SIG_IGN);
  } else {
    sigaddset(&signals, SIGINT);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC);
}

// Each connection takes a descriptor, and the usual soft limit is 1,024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Each of malloc's arenas may keep 64 MiB of free memory that malloc_trim cannot release, and by
// default every thread gets one. This must run before any thread starts.
void LimitMallocArenas(int64_t memory_budget) {
  mallopt(M_ARENA_MAX, static_cast<int>(std::clamp<int64_t>(memory_budget >> 29, 1, 1024)));
}

// Every stack counts against RLIMIT_AS and RLIMIT_DATA, and by default its size is `ulimit -s`.
void SetDefaultStackSize() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kThreadStackBytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

// gRPC hangs or aborts when it cannot start a thread, and oneTBB starts its threads only at the
// first large request. Starting as many here turns both failures into an error at start-up.
absl::Status CheckThreadLimit(int thread_count) {
  std::vector<std::jthread> threads;
  std::promise<void> exit_signal;  // Its destructor releases the threads.
  const std::shared_future<void> may_exit = exit_signal.get_future();
  try {
    while (std::ssize(threads) < thread_count) {
      threads.emplace_back([may_exit] { may_exit.wait(); });
    }
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "cannot start thread %d of %d (%s): lower --threads, or raise ulimit -u or pids.max",
        threads.size() + 1, thread_count, error.what()));
  }
  return absl::OkStatus();
}

// Does nothing unless the directory is empty.
void RemoveSocketDirectory(const std::string& listen) {
  const absl::StatusOr<Address> address = Address::Parse(listen);
  if (!address.ok() || !address->is_unix()) return;
  rmdir(std::filesystem::path(address->path()).parent_path().c_str());
}

enum class StopReason { kSignal, kEndOfStdin };

StopReason WaitForStopRequest(int signal_fd, bool watch_stdin) {
  std::array<pollfd, 2> poll_entries = {
      {{.fd = signal_fd, .events = POLLIN},
       {.fd = watch_stdin ? STDIN_FILENO : -1, .events = POLLIN}}};
  std::array<char, 4096> ignored;
  while (true) {
    if (poll(poll_entries.data(), poll_entries.size(), -1) < 0) continue;
    if (poll_entries[0].revents != 0) return StopReason::kSignal;
    if (read(STDIN_FILENO, ignored.data(), ignored.size()) <= 0) return StopReason::kEndOfStdin;
  }
}

// gRPC's shutdown blocks while a write to an unresponsive client is pending.
void ScheduleForcedExit(std::chrono::duration<double> delay) {
  std::thread([delay] {
    std::this_thread::sleep_for(delay);
    LogWarning("stopped, leaving connections that would not close");
    std::_Exit(EXIT_SUCCESS);
  }).detach();
}

void PrintReadyMessage(const Server& server) {
  const std::optional<std::string>& metrics = server.metrics_address();
  absl::PrintF("{\"listen\": %s, \"metrics\": %s}\n", ToJsonString(server.address()),
               metrics ? ToJsonString(*metrics) : "null");
  std::fflush(stdout);
}

}  // namespace

void DisableLibraryLogging() {
  if (std::getenv("GRPC_VERBOSITY") != nullptr) return;
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  // Later versions log through Abseil, whose level gRPC sets.
#if GOOGLE_PROTOBUF_VERSION < 4022000
  google::protobuf::SetLogHandler(nullptr);
#endif
}

absl::Status RunServeCommand(const ServeCommand& command) {
  StartLogging(command.log_level,
               command.log_format == "json" ? LogFormat::kJson : LogFormat::kText);
  RaiseDescriptorLimit();
  SP_ASSIGN_OR_RETURN(ServerSize size, ComputeServerSize(command.sizing, ReadHostResources()));
  LimitMallocArenas(size.memory_budget);
  SetDefaultStackSize();
  const int signal_fd = OpenStopSignalFd(/*ignore_interrupt=*/command.stop_on_stdin_close);
  if (signal_fd < 0) return absl::ErrnoToStatus(errno, "cannot catch signals");

  ServerOptions options = command.server;
  if (command.gpu_index) {
    const absl::StatusOr<std::shared_ptr<Device>> gpu = OpenCuda(*command.gpu_index);
    if (!gpu.ok()) {
      return PrependContext(gpu.status(), "cannot use cuda:", *command.gpu_index, ": ");
    }
    options.device = *gpu;
    // The driver has taken address space.
    SP_ASSIGN_OR_RETURN(size, ComputeServerSize(command.sizing, ReadHostResources()));
  }
  if (command.sizing.memory_budget > size.memory_budget) {
    LogWarning(
        absl::StrFormat("--memory-budget is lowered to %d MiB, to fit ulimit -v and ulimit -d",
                        size.memory_budget >> 20));
  }
  options.threads = size.threads;
  options.memory_budget = size.memory_budget;
  options.max_mapped_bytes = size.max_mapped_bytes;
  SP_RETURN_IF_ERROR(CheckThreadLimit(size.process_thread_count));
  SP_ASSIGN_OR_RETURN(std::unique_ptr<Server> server, Server::Start(options));
  LogInfo(absl::StrFormat(
      "sparseprep %s is serving on %s (device: %s, threads: %d, memory: %d MiB, vectors: %s, "
      "TLS: %s, metrics: %s)",
      SPARSEPREP_VERSION, server->address(), options.device ? options.device->name() : "cpu",
      options.threads, options.memory_budget >> 20, ActiveVectorTarget(), options.tls.Describe(),
      server->metrics_address().value_or("off")));
  PrintReadyMessage(*server);

  const StopReason stop_reason = WaitForStopRequest(signal_fd, command.stop_on_stdin_close);
  LogInfo(stop_reason == StopReason::kSignal ? "stopping on a signal"
                                             : "stopping on the end of stdin");
  ScheduleForcedExit(options.grace + std::chrono::seconds(1));
  server.reset();
  // After a signal the parent process may still call this address, so the directory stays, to keep
  // other users from binding the socket path.
  if (command.remove_socket_directory && stop_reason == StopReason::kEndOfStdin) {
    RemoveSocketDirectory(command.server.listen);
  }
  LogInfo("stopped");
  return absl::OkStatus();
}

}  // namespace sparseprep
