#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "service/cli/load_requests.h"
#include "service/cli/load_run.h"
#include "service/server/admission/sizing.h"
#include "service/server/rpc/server.h"
#include "sparseprep/client.h"

namespace sparseprep {

struct ServeCommand {
  ServerOptions server;
  // Determines the server's threads and memory budget.
  SizingOptions sizing;
  // The CUDA device that runs plans. Default: the CPU runs them.
  std::optional<int> gpu_index;
  std::string log_level = "info";
  std::string log_format = "text";
  bool stop_on_stdin_close = false;
  bool remove_socket_directory = false;
};

struct LoadCommand {
  ClientOptions client;
  int connection_count = 1;
  // A JSON request to send instead of generated ones.
  std::string file;
  BatchShape shape;
  LoadSchedule schedule;
  bool json = false;
};

// Returns once a signal, or the end of stdin, has stopped the server.
absl::Status RunServeCommand(const ServeCommand& command);

// Sends the JSON request in `file` ("-" is stdin), and prints the reply as JSON.
absl::Status RunCallCommand(const ClientOptions& client, const std::string& file);

// Succeeds only if the server reports SERVING.
absl::Status RunHealthCommand(const ClientOptions& client);

// Sends requests and prints a summary. Fails if any request did. On SIGINT or SIGTERM it prints the
// summary so far and ends the process.
absl::Status RunLoadCommand(const LoadCommand& command);

// Disables the logs of gRPC and protobuf, because any client could make them write to stderr.
// It does nothing if GRPC_VERBOSITY is set.
void DisableLibraryLogging();

}  // namespace sparseprep
