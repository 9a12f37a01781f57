#include <chrono>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "service/cli/commands.h"
#include "service/cli/flags.h"
#include "service/common/catch_exceptions.h"
#include "service/transport/settings.h"
#include "sparseprep/program.h"

namespace sparseprep {
namespace {

constexpr int kUsageError = 2;

// These names differ from the TLS flags of `serve`, because a health check inherits the server's
// environment variables.
void AddTlsOptions(CLI::App& command, std::optional<ClientTls>& tls) {
  const auto enable_tls = [&tls]() -> ClientTls& { return tls ? *tls : tls.emplace(); };
  const char* group = "TLS (any of these flags enables it)";
  command.add_flag_callback("--tls", enable_tls, "Use TLS")->group(group);
  const auto add_option = [&](const char* name, const char* type, std::string ClientTls::* field,
                              const char* description) {
    const auto store = [=](const std::string& value) { enable_tls().*field = value; };
    command.add_option_function<std::string>(name, store, description)
        ->type_name(type)
        ->group(group);
  };
  add_option("--server-ca", "FILE", &ClientTls::server_ca,
             "CA certificates to trust instead of the system's");
  add_option("--server-name", "NAME", &ClientTls::server_name,
             "Name to verify in the server's certificate. Default: the address's host");
  add_option("--client-cert", "FILE", &ClientTls::client_cert,
             "This client's certificate chain, in PEM");
  add_option("--client-key", "FILE", &ClientTls::client_key, "Its private key, in PEM");
}

CLI::App* AddClientCommand(CLI::App& app, const char* name, const char* description,
                           ClientOptions& client) {
  CLI::App* command = app.add_subcommand(name, description);
  command
      ->add_option("--address", client.address,
                   "HOST:PORT or unix:PATH, or a comma-separated list of them")
      ->type_name("ADDRESS");
  AddDurationOption(*command, "--timeout", client.timeout, "Timeout of each call");
  AddTlsOptions(*command, client.tls);
  AddEnvironmentVariables(*command);
  return command;
}

CLI::App* AddLoadCommand(CLI::App& app, LoadCommand& command) {
  command.client.timeout = std::chrono::seconds(10);
  command.client.retry = false;
  CLI::App* load =
      AddClientCommand(app, "load", "Measure a server's throughput and latency", command.client);
  const auto add_count = [&](const char* name, auto& count, int max_value,
                             const char* description) {
    return load->add_option(name, count, description)
        ->check(CLI::Range(1, max_value).description(""));
  };

  LoadSchedule& schedule = command.schedule;
  add_count("--requests", schedule.request_count, 100'000'000, "Stop after this many requests");
  AddDurationOption(*load, "--duration", schedule.duration,
                    "Stop after this long, if that comes first");
  const CLI::Option* concurrency = add_count("--concurrency", schedule.concurrency, 1024,
                                             "Maximum requests in flight; 64 with --rate");
  load->add_option("--rate", schedule.rate,
                   "Requests per second, independent of the server's latency")
      ->check(MakeRangeValidator(0.001, 1e7));
  load->final_callback([&schedule, concurrency] {
    if (schedule.rate && concurrency->empty()) schedule.concurrency = 64;
  });
  add_count("--connections", command.connection_count, 1024,
            "Connections to each replica, up to --concurrency");
  load->add_flag("--retry", command.client.retry,
                 "Retry unavailable servers, and count the retries");
  load->add_flag("--json", command.json, "Print the summary as JSON");

  CLI::Option* file =
      load->add_option("file", command.file, "A ProcessRequest in proto3 JSON, or - for stdin")
          ->type_name("FILE");
  BatchShape& shape = command.shape;
  for (CLI::Option* option :
       {add_count("--samples", shape.sample_count, kMaxInt, "Samples in a batch"),
        add_count("--keys", shape.key_count, kMaxKeys, "Keys in a batch"),
        add_count("--ids-per-row", shape.ids_per_row, kMaxInt, "Mean ids per row; 1 is one-hot"),
        add_count("--shards", shape.shard_count, kMaxShards, "Shards to partition into"),
        load->add_option("--seed", shape.seed, "Random seed of the batches")}) {
    option->group("Generated batches, sent unless FILE is given")->excludes(file);
  }
  load->footer(
      R"(Latency includes the client's encoding and decoding; with --rate, it starts at the request's
scheduled time. Progress goes to stderr. Ctrl-C prints the summary so far. The exit status is 1 if
any request failed. Without --retry, a request that an overloaded server rejects counts as failed.

Examples:
  sparseprep load --concurrency 4
  sparseprep load --rate 500 --samples 64 --duration 5 --json
  sparseprep load --requests 100 request.json)");
  return load;
}

int Main(int argc, char** argv) {
  CLI::App app("Prepares sparse embedding features for trainers, over gRPC.", "sparseprep");
  app.set_version_flag("--version", "sparseprep " SPARSEPREP_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->always_capture_default();
  app.footer(R"(Examples:
  sparseprep serve
  sparseprep health
  sparseprep call request.json
  sparseprep load --concurrency 4

Run `sparseprep COMMAND --help` for a command's flags.)");

  ServeCommand serve_command;
  const CLI::App* serve = AddServeCommand(app, serve_command);

  ClientOptions call_client;
  std::string file = "-";
  CLI::App* call =
      AddClientCommand(app, "call", "Send one JSON request and print the reply", call_client);
  call->add_option("file", file, "A ProcessRequest in proto3 JSON, or - for stdin")
      ->type_name("FILE");
  call->footer(R"(Examples:
  echo '{"plan": {"stages": [{"partition": {"shards": 2, "by": "BY_MODULO"}}]},
         "batches": [{"keys": ["ad"], "lengths": {"int32s": [3]},
                      "values": {"int64s": [4, 7, 9]}}]}' | sparseprep call
  echo '{"plan": {"stages": [{"extract": {"features": [{"key": "site", "text": {}}]}}]},
         "tables": [{"names": ["site"], "columns": [{"strings": ["a.com", "b.org"]}]}]}' |
    sparseprep call)");

  ClientOptions health_client{.timeout = std::chrono::seconds(5)};
  CLI::App* health =
      AddClientCommand(app, "health", "Exit with 0 only if the server is serving", health_client);
  health->footer("Example:\n  sparseprep health --address unix:/tmp/sparseprep.sock");

  LoadCommand load_command;
  const CLI::App* load = AddLoadCommand(app, load_command);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    std::cerr << "sparseprep: " << error.what() << " (see --help)\n";
    return kUsageError;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kUsageError;
  }

  DisableLibraryLogging();
  RaiseMallocTrimThreshold();
  // Some distributions enable deadlock detection, which slows each of gRPC's many lock operations.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const absl::Status status = CatchExceptions([&] {
    if (serve->parsed()) return RunServeCommand(serve_command);
    if (load->parsed()) return RunLoadCommand(load_command);
    return call->parsed() ? RunCallCommand(call_client, file) : RunHealthCommand(health_client);
  });
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "sparseprep: " << status.message() << '\n';
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace sparseprep

int main(int argc, char** argv) { return sparseprep::Main(argc, argv); }
