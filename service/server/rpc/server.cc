#include "service/server/rpc/server.h"

#include <sys/stat.h>

#include <algorithm>
#include <system_error>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "grpc/grpc.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "service/common/address.h"
#include "service/server/admission/host.h"
#include "service/server/admission/overload_policy.h"
#include "service/server/admission/sizing.h"
#include "service/server/rpc/connection_monitor.h"
#include "service/server/rpc/listener.h"
#include "service/server/rpc/process_calls.h"
#include "service/shared_memory/registry_server.h"
#include "service/transport/settings.h"
#include "sparseprep/v1/preprocessor.grpc.pb.h"
#include "sparseprep/vector_target.h"

namespace sparseprep {
namespace {

using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

// Time for the kernel to send the last responses, which closing a connection may discard.
constexpr std::chrono::milliseconds kShutdownDrainDelay{200};

// A table part takes up to about 256 bytes before admission can count it, so a request's parts are
// limited to a sixteenth of the memory budget.
RequestLimits ComputeRequestLimits(const ServerOptions& options) {
  constexpr int64_t kBudgetBytesPerTablePart = 16 * 256;
  RequestLimits limits = options.limits;
  limits.max_table_parts =
      std::min(limits.max_table_parts, options.memory_budget / kBudgetBytesPerTablePart);
  return limits;
}

// ProcessCalls serves the generic method.
class Service final
    : public v1::Preprocessor::WithGenericMethod_Process<v1::Preprocessor::Service> {
 public:
  Service(const ServerOptions& options, const MemoryAdmission& admission) {
    description_.set_version(SPARSEPREP_VERSION);
    if (options.device) {
      v1::Device& gpu = *description_.add_devices();
      gpu.set_name("cuda");
      gpu.set_threads(options.threads);
      gpu.set_model(options.device->name());
    }
    v1::Device& device = *description_.add_devices();
    device.set_name("cpu");
    device.set_threads(options.threads);
    device.set_vector_target(ActiveVectorTarget());
    v1::Limits& limits = *description_.mutable_limits();
    limits.set_max_request_bytes(admission.max_request_bytes());
    limits.set_max_output_bytes(options.max_output_bytes);
    limits.set_max_keys(options.limits.max_keys);
    limits.set_max_batches(options.limits.max_batches);
    limits.set_max_stages(options.limits.max_stages);
    limits.set_max_shards(options.limits.max_shards);
    limits.set_max_queued_requests(options.max_queued_requests);
    limits.set_max_name_bytes(options.limits.max_name_bytes);
    limits.set_max_memory_bytes(admission.tracker().max_call_bytes());
    limits.set_max_shared_bytes(options.max_request_bytes);
    limits.set_max_table_parts(ComputeRequestLimits(options).max_table_parts);
  }

  grpc::Status Describe(grpc::ServerContext* /*context*/, const v1::DescribeRequest* /*request*/,
                        v1::DescribeResponse* response) override {
    *response = description_;
    return grpc::Status::OK;
  }

 private:
  v1::DescribeResponse description_;
};

void ConfigureTransport(const ServerOptions& options, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(options.max_request_bytes);
  // This bounds the messages of other methods, which bypass admission.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(options.memory_budget));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kMaxFrameBytes);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                             static_cast<int>(options.max_connection_age.count() * 1000));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveMilliseconds / 2);
  // gRPC 1.51 decompresses a message in full before it applies the size limit.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
}

MemoryAdmissionOptions MakeAdmissionOptions(const ServerOptions& options) {
  MemoryAdmissionOptions admission{.budget_bytes = options.memory_budget,
                                   .max_request_bytes = options.max_request_bytes,
                                   .max_idle_bytes = static_cast<size_t>(options.max_idle_bytes),
                                   .pinner = options.device ? options.device->pinner() : nullptr,
                                   .transfer_timeout = options.transfer_timeout};
  if (options.watch_resident_memory) admission.read_resident_bytes = ReadResidentBytes;
  return admission;
}

// Starts the segment registry on a second socket, next to a Unix `listen_address`. Returns null if
// shared memory is unavailable.
absl::StatusOr<std::unique_ptr<SegmentRegistryServer>> StartRegistryServer(
    const Address& listen_address, SegmentRegistry& segments,
    std::optional<int64_t> max_mapped_bytes) {
  if (!listen_address.is_unix()) return nullptr;
  const absl::StatusOr<Address> address =
      Address::Parse(listen_address.ToString() + kRegistrySocketSuffix);
  if (!address.ok()) {
    LogWarning(absl::StrCat("shared memory is off: ", address.status().message()));
    return nullptr;
  }
  SP_RETURN_IF_ERROR(Listener::Open(*address).status());  // The path must not be in use.
  SegmentRegistryLimits limits;
  if (max_mapped_bytes) limits.total_bytes = *max_mapped_bytes;
  return SegmentRegistryServer::Start(address->path(), segments, limits);
}

}  // namespace

struct Server::Impl {
  explicit Impl(const ServerOptions& options)
      : overload_policy(MakeAdmissionOptions(options),
                        {.worker_count = options.threads,
                         .max_queued_jobs = static_cast<size_t>(options.max_queued_requests)}),
        processor({
            .engine = {.threads = options.threads,
                       .max_output_bytes = options.max_output_bytes,
                       .device = options.device},
            .limits = ComputeRequestLimits(options),
            .plan_cache = {.max_bytes = static_cast<size_t>(
                               std::min(options.plan_cache_bytes, options.memory_budget / 16))},
            .max_shared_bytes = static_cast<uint64_t>(options.max_request_bytes),
        }),
        metrics(options.device, [this, &options] { return MeasureResourceUsage(options); }),
        device_failure_log(options.device),
        service(options, overload_policy.memory()) {}

  ResourceUsage MeasureResourceUsage(const ServerOptions& options) const {
    const MemoryTracker& tracker = overload_policy.memory().tracker();
    const WorkQueue::Load load = overload_policy.queue().GetLoad();
    return {.memory_budget = options.memory_budget,
            .memory_capacity = tracker.capacity_bytes(),
            .memory_used = tracker.used_bytes(),
            .memory_idle = tracker.idle_bytes(),
            .memory_resident = ReadResidentBytes(),
            .workers = options.threads,
            .busy_workers = load.busy_worker_count,
            .queue_depth = static_cast<int64_t>(load.waiting_job_count)};
  }

  OverloadPolicy overload_policy;
  Processor processor;
  std::unique_ptr<SegmentRegistryServer> registry_server;
  Metrics metrics;
  DeviceFailureLog device_failure_log;
  Service service;
  ConnectionMonitor connections;
  grpc::AsyncGenericService generic_service;
  std::unique_ptr<grpc::ServerCompletionQueue> completion_queue;
  std::unique_ptr<grpc::Server> server;
  std::optional<ProcessCalls> calls;
  std::unique_ptr<Listener> listener;
};

Server::Server(const ServerOptions& options)
    : options_(options), impl_(std::make_unique<Impl>(options_)) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) try {
  // A GPU driver can use over half of the budget, which would leave calls too little memory.
  if (const int64_t resident_bytes = options.watch_resident_memory ? ReadResidentBytes() : 0;
      resident_bytes > options.memory_budget / 2) {
    return MakeInvalidArgumentError("the process holds ", resident_bytes >> 20,
                                    " MiB before any call, over half of its budget of ",
                                    options.memory_budget >> 20, " MiB: raise --memory-budget");
  }
  std::unique_ptr<Server> server(new Server(options));
  if (options.metrics) {
    const absl::Status status = server->ExposeMetrics(*options.metrics);
    if (!status.ok()) return PrependContext(status, "metrics: ");
  }
  SP_RETURN_IF_ERROR(server->Listen());
  return server;
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
}

absl::Status Server::ExposeMetrics(const std::string& address) {
  SP_ASSIGN_OR_RETURN(const Address requested, Address::Parse(address));
  SP_ASSIGN_OR_RETURN(const Address bound, impl_->metrics.Expose(requested));
  metrics_address_ = bound.ToString();
  return absl::OkStatus();
}

absl::Status Server::Listen() {
  SP_ASSIGN_OR_RETURN(const Address address, Address::Parse(options_.listen));
  {
    // The umask creates a Unix socket with mode 0600. A later chmod would be a race.
    const mode_t mask = umask(S_IXUSR | S_IRWXG | S_IRWXO);
    const absl::Cleanup restore_mask = [mask] { umask(mask); };
    SP_ASSIGN_OR_RETURN(impl_->listener, Listener::Open(address));
    SP_ASSIGN_OR_RETURN(
        impl_->registry_server,
        StartRegistryServer(address, impl_->processor.segments(), options_.max_mapped_bytes));
  }
  address_ = impl_->listener->address().ToString();
  if (!options_.tls.is_on() && !options_.insecure && !impl_->listener->IsLocal()) {
    return MakeInvalidArgumentError(
        "other hosts can reach ", address.ToString(),
        ": give --tls-cert and --tls-key, or --insecure to serve without TLS");
  }

  // There is no matching grpc_shutdown: after a large response, it waits up to 10 s for a poller.
  grpc_init();
  SP_ASSIGN_OR_RETURN(const auto credentials, LoadServerCredentials(options_.tls));
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  ConfigureTransport(options_, builder);
  const std::shared_ptr<Acceptor> acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
  builder.RegisterService(&impl_->service);
  builder.RegisterAsyncGenericService(&impl_->generic_service);
  impl_->completion_queue = builder.AddCompletionQueue();
  impl_->server = builder.BuildAndStart();
  if (impl_->server == nullptr) return absl::InternalError("gRPC did not start");

  impl_->server->GetHealthCheckService()->SetServingStatus(v1::Preprocessor::service_full_name(),
                                                           true);
  impl_->calls.emplace(ProcessCalls::Backend{.service = impl_->generic_service,
                                             .completion_queue = *impl_->completion_queue,
                                             .overload_policy = impl_->overload_policy,
                                             .processor = impl_->processor,
                                             .metrics = impl_->metrics,
                                             .device_failure_log = impl_->device_failure_log,
                                             .connections = impl_->connections},
                       CountPollingThreads(options_.threads));
  impl_->listener->Start(
      [this, acceptor, is_unix = address.is_unix()](int listener, int connection) {
        if (is_unix) impl_->connections.AddConnection(connection);
        Acceptor::NewConnectionParameters parameters{.listener_fd = listener, .fd = connection};
        acceptor->HandleNewConnection(&parameters);
      });
  return absl::OkStatus();
}

Server::~Server() {
  if (!impl_->calls) return;
  impl_->server->GetHealthCheckService()->Shutdown();
  impl_->overload_policy.Close();
  // grpc::Server::Shutdown could wait instead, but it would also wait for idle clients and health
  // watchers, and meanwhile fail new calls with CANCELLED, which clients do not retry.
  if (!impl_->calls->WaitUntilIdle(options_.grace)) {
    LogWarning("cancelling the calls that outlasted the grace period");
  }
  std::this_thread::sleep_for(kShutdownDrainDelay);
  impl_->listener.reset();
  impl_->server->Shutdown(std::chrono::system_clock::now());
}

}  // namespace sparseprep
