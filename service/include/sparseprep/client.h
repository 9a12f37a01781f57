// Runs plans on a server.
//
//   const EncodedPlan plan(Plan{.tables = {{"ad", 1000}}, .stages = {Partition{.shards = 8}}});
//   const Client client({.address = "127.0.0.1:50051"});
//   absl::StatusOr<Reply> reply = client.Process(plan, batch);
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sparseprep/allocator.h"
#include "sparseprep/batch.h"
#include "sparseprep/keys.h"
#include "sparseprep/plan.h"
#include "sparseprep/result.h"
#include "sparseprep/table.h"

namespace sparseprep {

// A serialized plan. Create it once and send it with every batch. It is immutable and cheap to
// copy. The server validates it against the keys of each request.
class EncodedPlan {
 public:
  explicit EncodedPlan(const Plan& plan);

  // A sparseprep.v1.Plan message.
  const Array<char>& bytes() const { return bytes_; }

  // The oldest revision of the plan format that has every option of this plan. A call fails with
  // UNIMPLEMENTED if the server implements only an older one.
  int revision() const { return revision_; }

  // The columns that the plan's `extract` reads. Unset if it reads all, or if there is no
  // `extract`.
  const std::optional<Keys>& required_columns() const { return required_columns_; }

 private:
  Array<char> bytes_;
  int revision_;
  std::optional<Keys> required_columns_;
};

// Every field is optional. The paths name PEM files, which the Client constructor reads.
struct ClientTls {
  // The CA certificates that verify the server's certificate. Default: the system's.
  std::string server_ca;

  // The client's certificate chain and private key, for mutual TLS.
  std::string client_cert;
  std::string client_key;

  // The name that the server's certificate must have. Default: the host in the address.
  std::string server_name;
};

struct ClientOptions {
  // HOST:PORT or unix:PATH, or a comma-separated list of them. Calls are distributed round-robin
  // over the list, and over the addresses that each HOST resolves to.
  std::string address = "127.0.0.1:50051";

  // The timeout of a call, including its retries. CallOptions::timeout overrides it. Time during
  // which this process is suspended does not count.
  std::chrono::duration<double> timeout = std::chrono::seconds(60);

  // Whether to retry a call when a server is overloaded, shutting down or unreachable.
  bool retry = true;

  // Limits retries until a server has responded to this client once, because the address may be
  // wrong.
  std::chrono::duration<double> connect_timeout = std::chrono::seconds(3);

  // Default: plaintext.
  std::optional<ClientTls> tls;

  // Allocates results and scratch memory. Default: a BufferPool that the client owns.
  std::shared_ptr<Allocator> allocator;

  // With a unix: address, transfers large tensors through shared memory if the server offers it. A
  // large result then stays in shared memory instead of being copied to memory from `allocator`,
  // until this process holds 256 MiB of such results.
  bool shared_memory = true;
};

struct CallOptions {
  // Lets the result store kInt64 ids in 32 bits where they fit, which is faster.
  bool narrow_ids = false;

  // Requests Result::offsets and Result::ids_per_key.
  bool offsets = false;

  std::optional<std::chrono::duration<double>> timeout;

  // Requests Health::keys.
  bool key_health = false;
};

struct Reply {
  struct Timing {
    std::string stage;
    double seconds = 0;
  };

  // The same result as Engine::Run's. It shares no tensor with the request, and may outlive the
  // client.
  Result result;

  // The server's time in each stage. It excludes the encoding of the reply.
  std::vector<Timing> timings;

  // The sizes of the request and reply messages.
  int64_t request_bytes = 0;
  int64_t reply_bytes = 0;

  // The additional bytes that were transferred through shared memory.
  int64_t shared_request_bytes = 0;
  int64_t shared_reply_bytes = 0;

  // The number of failed attempts before the successful one.
  int retries = 0;
};

struct ServerDescription {
  struct Device {
    std::string name;
    int threads = 0;
    std::string vector_target;
    std::string model;
  };

  // The server rejects a request that exceeds any of these. A byte limit of 0 means that the server
  // does not report it.
  struct Limits {
    int64_t max_request_bytes = 0;
    int64_t max_output_bytes = 0;
    int64_t max_keys = 0;
    int64_t max_batches = 0;
    int64_t max_stages = 0;
    int64_t max_shards = 0;
    int64_t max_queued_requests = 0;
    int64_t max_name_bytes = 0;
    int64_t max_memory_bytes = 0;
    int64_t max_shared_bytes = 0;
    // 0 if the server is too old to take tables.
    int64_t max_table_parts = 0;
  };

  std::string version;
  std::vector<Device> devices;
  Limits limits;
};

class ReplicaSet;

// Connects to each replica on first use, and reconnects if a connection is lost. Thread-safe;
// copies share the connections. An error from a server names its address. Invalid options fail
// every call.
class Client {
 public:
  explicit Client(ClientOptions options = {});

  // Fails as Engine::Run does, or with UNAVAILABLE (the servers stayed unreachable, overloaded or
  // shutting down), DEADLINE_EXCEEDED, UNAUTHENTICATED (TLS failed), UNIMPLEMENTED (the server is
  // too old for the plan) or INTERNAL (the reply is malformed). Arrays that have no owner may be
  // freed as soon as it returns.
  absl::StatusOr<Reply> Process(const EncodedPlan& plan, std::span<const Batch> batches,
                                const CallOptions& options = {}) const;
  absl::StatusOr<Reply> Process(const EncodedPlan& plan, const Batch& batch,
                                const CallOptions& options = {}) const {
    return Process(plan, std::span(&batch, 1), options);
  }

  // Process for a plan that starts with `extract`. It sends only the columns that the plan reads,
  // and of a slice only its rows.
  absl::StatusOr<Reply> ProcessTables(const EncodedPlan& plan, std::span<const Table> tables,
                                      const CallOptions& options = {}) const;
  absl::StatusOr<Reply> ProcessTables(const EncodedPlan& plan, const Table& table,
                                      const CallOptions& options = {}) const {
    return ProcessTables(plan, std::span(&table, 1), options);
  }

  absl::StatusOr<ServerDescription> Describe() const;

  // Succeeds only if a server at every address reports that it is serving. It never retries.
  absl::Status CheckHealth() const;

 private:
  ClientOptions options_;
  std::shared_ptr<ReplicaSet> replicas_;
};

}  // namespace sparseprep
