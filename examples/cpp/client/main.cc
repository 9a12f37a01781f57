// Partitions a batch into two shards, on the server whose address is the first argument.
#include <print>

#include "sparseprep/client.h"

int main(int argc, char** argv) {
  using namespace sparseprep;
  const Plan plan{.tables = {{"ad", 10}}, .stages = {Partition{.shards = 2}}};
  const Batch batch{.keys = {"ad"}, .lengths = {2, 1}, .values = Array<int64_t>{7, 1, 9}};

  const Client client({.address = argc > 1 ? argv[1] : "127.0.0.1:50051"});
  const absl::StatusOr<Reply> reply = client.Process(EncodedPlan(plan), batch);
  if (!reply.ok()) {
    std::println(stderr, "{}", reply.status().ToString());
    return 1;
  }
  std::println("ids on shard 1: {}", reply->result.shards[1].ids);
}
