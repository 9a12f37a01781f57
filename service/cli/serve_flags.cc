#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "service/cli/flags.h"
#include "service/common/address.h"

namespace sparseprep {
namespace {

constexpr int64_t kMaxSizeBytes = int64_t{1} << 50;

std::string CheckAddress(const std::string& text) {
  return std::string(Address::Parse(text).status().message());
}

// Returns the CUDA device index in a --device value, or nullopt for the CPU.
std::optional<int> ParseGpuIndex(absl::string_view device) {
  if (device == "cpu") return std::nullopt;
  int index = 0;
  if (device == "cuda") return index;
  if (absl::string_view number = device;
      absl::ConsumePrefix(&number, "cuda:") && absl::SimpleAtoi(number, &index) && index >= 0) {
    return index;
  }
  throw CLI::ValidationError("--device",
                             Quote(std::string(device)) + " is not cpu, cuda or cuda:N");
}

void AddLimitOptions(CLI::App& serve, ServeCommand& command) {
  ServerOptions& server = command.server;
  const auto add_count = [&](const char* name, auto& value, int64_t min_value, int64_t max_value,
                             const char* description) {
    return serve.add_option(name, value, description)
        ->check(CLI::Range(min_value, max_value).description(""));
  };
  const auto add_size = [&](const char* name, auto& value, int64_t min_value, int64_t max_value,
                            const char* description) {
    add_count(name, value, min_value, max_value, description)
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
        ->type_name("SIZE");
  };
  RequestLimits& limits = server.limits;
  add_size("--memory-budget", command.sizing.memory_budget, kMinMemoryBudget, kMaxSizeBytes,
           "Memory for the whole process, such as 4GiB. Default: 80% of the usable memory");
  add_size("--max-request-bytes", server.max_request_bytes, 1, kMaxInt, "Maximum request size");
  add_size("--max-output-bytes", server.max_output_bytes, 1, kMaxInt,
           "Maximum result size, before narrowing");
  add_size("--max-idle-bytes", server.max_idle_bytes, 0, kMaxSizeBytes, "Buffers kept for reuse");
  add_size("--plan-cache-bytes", server.plan_cache_bytes, 0, kMaxSizeBytes,
           "Compiled plans kept for reuse");
  add_size("--max-name-bytes", limits.max_name_bytes, 1, kMaxInt, "Maximum length of a key's name");
  add_count("--max-batches", limits.max_batches, 1, kMaxInt,
            "Maximum batches or tables in one request");
  add_count("--max-table-parts", limits.max_table_parts, 1, kMaxInt,
            "Maximum column chunks and buffers in one request");
  add_count("--max-keys", limits.max_keys, 1, kMaxKeys,
            "Maximum keys in a batch, or columns in a table");
  add_count("--max-stages", limits.max_stages, 0, kMaxStages, "Maximum stages in a plan");
  add_count("--max-shards", limits.max_shards, 1, kMaxShards, "Maximum shards in a partition");
  add_count("--max-queued-requests", server.max_queued_requests, 0, kMaxInt,
            "Queue capacity, for small and for large requests separately");
  AddDurationOption(serve, "--transfer-timeout", server.transfer_timeout,
                    "How long a request may take to arrive, and a reply to be read");
}

}  // namespace

CLI::App* AddServeCommand(CLI::App& app, ServeCommand& command) {
  ServerOptions& server = command.server;
  server.watch_resident_memory = true;
  server.metrics = "127.0.0.1:9464";

  CLI::App* serve = app.add_subcommand("serve", "Run the server until SIGTERM or SIGINT");
  serve->add_option("--listen", server.listen, "HOST:PORT or unix:PATH; port 0 picks a free one")
      ->type_name("ADDRESS")
      ->check(CheckAddress);
  serve->add_option("--metrics", *server.metrics, "HOST:PORT of the Prometheus endpoint, or off")
      ->type_name("ADDRESS")
      ->check([](const std::string& text) { return text == "off" ? "" : CheckAddress(text); });
  serve
      ->add_option("--threads", command.sizing.threads,
                   "Requests run at once, and threads for a large one. Default: the usable CPUs")
      ->check(CLI::Range(1, kMaxThreads));
  serve
      ->add_option("--servers-per-host", command.sizing.servers_per_host,
                   "Divides the default --threads and the default --memory-budget")
      ->check(CLI::Range(1, kMaxInt).description(""));
  serve
      ->add_option_function<std::string>(
          "--device",
          [&command](const std::string& device) { command.gpu_index = ParseGpuIndex(device); },
          "Where plans run: cpu, cuda or cuda:N")
      ->type_name("DEVICE")
      ->default_str("cpu");
  const auto add_file = [&](const char* name, std::string& path, const char* description) {
    serve->add_option(name, path, description)->type_name("FILE");
  };
  add_file("--tls-cert", server.tls.certificate, "The server's certificate chain, in PEM");
  add_file("--tls-key", server.tls.key, "Its private key, in PEM");
  add_file("--tls-client-ca", server.tls.client_ca,
           "Serve only clients with a certificate signed by these CAs");
  serve->add_flag("--insecure", server.insecure, "Allow listening beyond this host without TLS");
  AddDurationOption(*serve, "--grace", server.grace, "How long shutdown waits for admitted calls");
  AddDurationOption(*serve, "--max-connection-age", server.max_connection_age,
                    "Have clients reconnect this often, so that they find new replicas");
  AddLimitOptions(*serve, command);
  serve->add_option("--log-level", command.log_level, "Least severe level that is logged")
      ->check(CLI::IsMember({"debug", "info", "warning", "error", "off"}));
  serve
      ->add_option("--log-format", command.log_format,
                   "Format of the log, which has one line per event")
      ->check(CLI::IsMember({"text", "json"}));
  serve->add_flag(
      "--stop-on-stdin-close", command.stop_on_stdin_close,
      "Stop when stdin ends, and ignore SIGINT: for a server that another program owns");
  serve->add_flag(
      "--remove-socket-folder", command.remove_socket_directory,
      "After stopping at the end of stdin, remove the Unix socket's directory if it is empty");
  serve->final_callback([&server] {
    if (server.metrics == "off") server.metrics.reset();
  });
  serve->footer(
      R"(Once ready, it prints its addresses on stdout as one line of JSON. Logs go to stderr.
Each flag has an environment variable, such as SPARSEPREP_LISTEN for --listen.

Examples:
  sparseprep serve --threads 8
  sparseprep serve --listen 0.0.0.0:50051 --tls-cert server.pem --tls-key server.key
  sparseprep serve --listen unix:/tmp/sparseprep.sock --metrics off)");
  AddEnvironmentVariables(*serve);
  return serve;
}

}  // namespace sparseprep
