#include "service/client/replica_set.h"

#include <algorithm>
#include <random>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "service/client/shared_memory_transport.h"
#include "service/common/address.h"

namespace sparseprep {
namespace {

// About the processing time of one batch, so that a briefly overloaded server does not become idle.
constexpr Seconds kInitialBackoff{0.005};
constexpr Seconds kMaxBackoff{1};

// Uses no seeded generator, because forked processes would share its state.
Seconds ApplyJitter(Seconds backoff) {
  std::random_device random;
  return backoff * std::uniform_real_distribution(0.5, 1.0)(random);
}

}  // namespace

// The first index is random, so that clients that start together do not all pick one replica.
ReplicaSet::ReplicaSet(const ClientOptions& options)
    : retry_(options.retry),
      connect_timeout_(options.connect_timeout),
      open_status_(OpenChannels(options)),
      next_index_(std::random_device()()) {}

ReplicaSet::~ReplicaSet() = default;

absl::Status ReplicaSet::OpenChannels(const ClientOptions& options) {
  for (const auto entry : absl::StrSplit(options.address, ',', absl::SkipWhitespace())) {
    const std::string address_text(absl::StripAsciiWhitespace(entry));
    Replica& replica = replicas_.emplace_back();
    SP_ASSIGN_OR_RETURN(replica.channel, Channel::Open(address_text, options.tls));
    if (const absl::StatusOr<Address> address = Address::Parse(address_text);
        options.shared_memory && address.ok() && address->is_unix()) {
      replica.shared_memory_transport = std::make_unique<SharedMemoryTransport>(address->path());
    }
    replica.request_limit =
        std::make_unique<RequestLimit>(replica.shared_memory_transport != nullptr);
  }
  return replicas_.empty() ? MakeInvalidArgumentError("the client has no address")
                           : absl::OkStatus();
}

absl::Status ReplicaSet::RunWithRetries(const Deadline& deadline, Attempt attempt) {
  SP_RETURN_IF_ERROR(open_status_);
  const size_t replica_count = replicas_.size();
  std::vector<size_t> tried_indices;  // In this round.
  Seconds backoff = kInitialBackoff;
  absl::Status last_error;
  while (true) {
    // A retry also advances the index, which spreads a failed replica's calls over all the others.
    size_t index = next_index_++ % replica_count;
    while (std::ranges::contains(tried_indices, index)) index = (index + 1) % replica_count;
    absl::Status status = attempt(replicas_[index]);
    if (absl::IsDeadlineExceeded(status) && !last_error.ok()) {
      return absl::DeadlineExceededError(
          absl::StrCat(status.message(), "; before that, ", last_error.message()));
    }
    if (!retry_ || !absl::IsUnavailable(status)) return status;
    last_error = std::move(status);
    tried_indices.push_back(index);
    if (tried_indices.size() < replica_count) continue;

    const Seconds elapsed = deadline.GetElapsedTime();
    const Seconds remaining = deadline.GetRemainingTime();
    // The pushback is capped, so that there is time for one more attempt.
    const Seconds pushback = std::min(GetMaxPushback(), remaining / 2);
    const Seconds retry_delay = ApplyJitter(std::max(backoff, pushback));
    if (retry_delay >= remaining ||
        (elapsed + retry_delay >= connect_timeout_ && !WasAnyReplicaReached())) {
      return absl::UnavailableError(absl::StrFormat(
          "%s; gave up%s after %.1f s", last_error.message(),
          replica_count > 1 ? absl::StrCat(" on all ", replica_count, " addresses") : "",
          elapsed.count()));
    }
    replicas_[index].channel->WaitForStateChange(retry_delay, deadline);
    backoff = std::min(2 * backoff, kMaxBackoff);
    tried_indices.clear();
  }
}

absl::Status ReplicaSet::RunOnEachReplica(Attempt attempt) const {
  SP_RETURN_IF_ERROR(open_status_);
  for (const Replica& replica : replicas_) SP_RETURN_IF_ERROR(attempt(replica));
  return absl::OkStatus();
}

Seconds ReplicaSet::GetMaxPushback() const {
  Seconds max_pushback{};
  for (const Replica& replica : replicas_) {
    max_pushback = std::max(max_pushback, replica.channel->pushback());
  }
  return max_pushback;
}

bool ReplicaSet::WasAnyReplicaReached() const {
  return std::ranges::any_of(replicas_,
                             [](const Replica& replica) { return replica.channel->was_reached(); });
}

}  // namespace sparseprep
