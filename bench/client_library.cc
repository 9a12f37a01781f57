// Adds the C++ client to engine_library.cc's interface, for bench/client.py.

#include <utility>

#include "bench/job.h"
#include "sparseprep/client.h"

namespace sparseprep::bench {

#pragma GCC visibility push(default)
extern "C" {

Client* CreateClient(const char* address) { return new Client({.address = address}); }

void DeleteClient(Client* client) { delete client; }

// Makes later runs of `job` send their request through `client`.
void BindJobToClient(Job* job, const Client* client) {
  job->run = [client = *client,
              plan = EncodedPlan(job->plan)](const Job& self) -> absl::StatusOr<Result> {
    absl::StatusOr<Reply> reply = client.Process(plan, self.batches);
    if (!reply.ok()) return reply.status();
    return std::move(reply->result);
  };
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace sparseprep::bench
