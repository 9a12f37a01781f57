#include <string>

#include "core/base/status.h"
#include "service/cli/commands.h"
#include "service/cli/json.h"
#include "service/client/replica_set.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {

absl::Status RunCallCommand(const ClientOptions& client, const std::string& file) {
  SP_ASSIGN_OR_RETURN(v1::ProcessRequest request, ReadJsonRequest(file));
  request.set_typed_reply(true);
  v1::ProcessResponse reply;
  const Deadline deadline(client.timeout);
  SP_RETURN_IF_ERROR(ReplicaSet(client).RunWithRetries(deadline, [&](const Replica& replica) {
    return replica.channel->Call(kProcessMethod, request, reply, deadline);
  }));
  SP_ASSIGN_OR_RETURN(const std::string json, ToJson(reply));
  return PrintToStdout(json);
}

absl::Status RunHealthCommand(const ClientOptions& client) {
  SP_RETURN_IF_ERROR(Client(client).CheckHealth());
  return PrintToStdout("SERVING\n");
}

}  // namespace sparseprep
