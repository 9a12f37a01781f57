#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "service/codec/limits.h"
#include "service/server/rpc/tls.h"
#include "sparseprep/allocator.h"
#include "sparseprep/device.h"

namespace sparseprep {

struct ServerOptions {
  // HOST:PORT or unix:PATH. Port 0 selects a free port.
  std::string listen = "127.0.0.1:50051";
  // HOST:PORT of the Prometheus endpoint, if it is enabled.
  std::optional<std::string> metrics;

  TlsFiles tls;
  // Allows listening on a non-loopback address without TLS.
  bool insecure = false;

  // The number of requests that run concurrently, and of threads that one large request may use.
  int threads = 1;
  // The GPU that plans run on, or null.
  std::shared_ptr<Device> device;

  int max_request_bytes = 1 << 30;
  int max_output_bytes = 1 << 30;
  // Small and large requests each have this many queue slots.
  int max_queued_requests = 256;
  RequestLimits limits;

  // The limit in bytes for the whole process.
  int64_t memory_budget = int64_t{8} << 30;
  // The limit on the total size of all clients' segments, if there is one.
  std::optional<int64_t> max_mapped_bytes;
  // Whether to shed load when the process's resident size is near the budget. Set it only if the
  // process runs nothing but this server.
  bool watch_resident_memory = false;
  // Both are part of the budget, which may lower them.
  int64_t max_idle_bytes = BufferPool::kDefaultIdleBytes;
  int64_t plan_cache_bytes = int64_t{256} << 20;
  // The time limit for receiving a request, and for sending a response.
  std::chrono::duration<double> transfer_timeout{60};

  // How long shutdown waits for admitted calls.
  std::chrono::duration<double> grace{20};
  // Clients resolve a host name again only when they reconnect. This limit never cancels a call in
  // progress.
  std::chrono::duration<double> max_connection_age{300};
};

// The gRPC server: sparseprep.v1.Preprocessor, health and reflection.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);

  // Reports NOT_SERVING, rejects new calls, and finishes those that were admitted.
  ~Server();

  // The bound addresses, in which port 0 is replaced by the assigned port.
  const std::string& address() const { return address_; }
  const std::optional<std::string>& metrics_address() const { return metrics_address_; }

 private:
  struct Impl;

  explicit Server(const ServerOptions& options);
  absl::Status ExposeMetrics(const std::string& address);
  absl::Status Listen();

  const ServerOptions options_;
  std::unique_ptr<Impl> impl_;
  std::string address_;
  std::optional<std::string> metrics_address_;
};

}  // namespace sparseprep
