#include "sparseprep/client.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "core/base/located_error.h"
#include "core/base/status.h"
#include "service/client/call.h"
#include "service/client/replica_set.h"
#include "service/client/shared_memory_transport.h"
#include "service/codec/plan_encoder.h"
#include "service/codec/table/trim.h"
#include "sparseprep/v1/preprocessor.pb.h"
#include "transport/health.pb.h"

namespace sparseprep {
namespace {

// The first plan revision whose servers report `Limits.max_table_parts`.
constexpr int kTablesRevision = 2;

std::optional<Keys> FindRequiredColumns(const Plan& plan) {
  const auto* extract = plan.stages.empty() ? nullptr : std::get_if<Extract>(&plan.stages.front());
  if (extract == nullptr) return std::nullopt;
  return ListRequiredColumns(*extract).transform(
      [](std::vector<std::string> names) { return Keys(std::move(names)); });
}

// Returns `tables` with only the columns and bytes that `plan` reads.
absl::StatusOr<std::vector<Table>> TrimTables(const EncodedPlan& plan,
                                              std::span<const Table> tables, Allocator& allocator) {
  const std::optional<Keys>& columns = plan.required_columns();
  std::vector<Table> trimmed_tables;
  for (const Table& table : tables) {
    absl::StatusOr<Table> trimmed = columns ? TrimTable(SelectColumns(table, *columns), allocator)
                                            : TrimTable(table, allocator);
    if (!trimmed.ok()) {
      return PrependLocation(trimmed.status(), BatchLabel{std::ssize(trimmed_tables), "table"},
                             ", ");
    }
    trimmed_tables.push_back(*std::move(trimmed));
  }
  return trimmed_tables;
}

// An older server rejects tables and newer stages as INVALID_ARGUMENT, which does not name its
// release as the cause.
absl::Status CheckServerRevision(const absl::Status& status, const Call& call, Channel& channel) {
  if (!absl::IsInvalidArgument(status) || call.plan_revision < kTablesRevision) return status;
  v1::DescribeResponse description;
  if (!channel.Call(kDescribeMethod, v1::DescribeRequest(), description, call.deadline).ok() ||
      description.limits().max_table_parts() > 0) {
    return status;
  }
  return absl::UnimplementedError(absl::StrCat(
      "sparseprep at ", channel.address(),
      " is too old for this request; upgrade the server. Its error was: ", status.message()));
}

// A server below plan revision 2 reports omitted keys as missing, so it gets the request again.
absl::StatusOr<Reply> SendToReplica(const Replica& replica, Call& call) {
  const auto send = [&] {
    Channel& channel = *replica.channel;
    return replica.shared_memory_transport ? replica.shared_memory_transport->Send(channel, call)
                                           : call.Send(channel);
  };
  if (*replica.needs_repeated_keys) call.RepeatKeys();
  absl::StatusOr<Reply> reply = send();
  if (call.parts.repeat_keys || call.parts.batches.size() < 2 ||
      !absl::IsInvalidArgument(reply.status()) ||
      !absl::EndsWith(reply.status().message(), ", which the first batch has")) {
    return reply;
  }
  call.RepeatKeys();
  reply = send();
  if (reply.ok()) *replica.needs_repeated_keys = true;
  return reply;
}

// One of `batches` and `tables` is empty.
absl::StatusOr<Reply> SendRequest(const ClientOptions& client, ReplicaSet& replicas,
                                  const EncodedPlan& plan, std::span<const Batch> batches,
                                  std::span<const Table> tables, const CallOptions& options) try {
  const Deadline deadline(options.timeout.value_or(client.timeout));
  SP_ASSIGN_OR_RETURN(const std::vector<Table> trimmed_tables,
                      TrimTables(plan, tables, *client.allocator));
  const RequestParts parts{.plan = plan.bytes(),
                           .batches = batches,
                           .tables = trimmed_tables,
                           .offsets = options.offsets,
                           .key_health = options.key_health};
  Call call{.allocator = *client.allocator,
            .parts = parts,
            .narrow_ids = options.narrow_ids,
            .plan_revision = std::max(plan.revision(), ComputeRequestRevision(parts)),
            .deadline = deadline};
  absl::StatusOr<Reply> reply;
  int attempt_count = 0;
  const auto attempt = [&](const Replica& replica) {
    ++attempt_count;
    Channel& channel = *replica.channel;
    SP_RETURN_IF_ERROR(replica.request_limit->CheckRequest(parts, channel, deadline));
    reply = SendToReplica(replica, call);
    return CheckServerRevision(reply.status(), call, channel);
  };
  SP_RETURN_IF_ERROR(replicas.RunWithRetries(deadline, attempt));
  reply->retries = attempt_count - 1;
  return reply;
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the client of ", client.address, " has too little memory for this call"));
}

}  // namespace

EncodedPlan::EncodedPlan(const Plan& plan)
    : bytes_(EncodePlan(plan)),
      revision_(ComputePlanRevision(plan)),
      required_columns_(FindRequiredColumns(plan)) {}

Client::Client(ClientOptions options)
    : options_(std::move(options)), replicas_(std::make_shared<ReplicaSet>(options_)) {
  if (!options_.allocator) options_.allocator = std::make_shared<BufferPool>();
}

absl::StatusOr<Reply> Client::Process(const EncodedPlan& plan, std::span<const Batch> batches,
                                      const CallOptions& options) const {
  return SendRequest(options_, *replicas_, plan, batches, /*tables=*/{}, options);
}

absl::StatusOr<Reply> Client::ProcessTables(const EncodedPlan& plan, std::span<const Table> tables,
                                            const CallOptions& options) const {
  return SendRequest(options_, *replicas_, plan, /*batches=*/{}, tables, options);
}

absl::StatusOr<ServerDescription> Client::Describe() const {
  v1::DescribeResponse reply;
  const Deadline deadline(options_.timeout);
  SP_RETURN_IF_ERROR(replicas_->RunWithRetries(deadline, [&](const Replica& replica) {
    return replica.channel->Call(kDescribeMethod, v1::DescribeRequest(), reply, deadline);
  }));
  const v1::Limits& limits = reply.limits();
  ServerDescription description{
      .version = reply.version(),
      .limits = {.max_request_bytes = limits.max_request_bytes(),
                 .max_output_bytes = limits.max_output_bytes(),
                 .max_keys = limits.max_keys(),
                 .max_batches = limits.max_batches(),
                 .max_stages = limits.max_stages(),
                 .max_shards = limits.max_shards(),
                 .max_queued_requests = limits.max_queued_requests(),
                 .max_name_bytes = limits.max_name_bytes(),
                 .max_memory_bytes = limits.max_memory_bytes(),
                 .max_shared_bytes = limits.max_shared_bytes(),
                 .max_table_parts = limits.max_table_parts()},
  };
  for (const v1::Device& device : reply.devices()) {
    description.devices.push_back({.name = device.name(),
                                   .threads = device.threads(),
                                   .vector_target = device.vector_target(),
                                   .model = device.model()});
  }
  return description;
}

absl::Status Client::CheckHealth() const {
  using grpc::health::v1::HealthCheckResponse;
  const Deadline deadline(options_.timeout);
  return replicas_->RunOnEachReplica([&](const Replica& replica) -> absl::Status {
    HealthCheckResponse reply;
    SP_RETURN_IF_ERROR(replica.channel->Call(
        "/grpc.health.v1.Health/Check", grpc::health::v1::HealthCheckRequest(), reply, deadline));
    if (reply.status() == HealthCheckResponse::SERVING) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrCat("the server at ", replica.channel->address(), " is ",
                     HealthCheckResponse::ServingStatus_Name(reply.status())));
  });
}

}  // namespace sparseprep
