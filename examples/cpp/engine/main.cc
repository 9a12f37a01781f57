// Partitions a batch into two shards, in this process.
#include <print>

#include "sparseprep/engine.h"

int main() {
  using namespace sparseprep;
  const Plan plan{.tables = {{"ad", 10}}, .stages = {Partition{.shards = 2}}};
  const Batch batch{.keys = {"ad"}, .lengths = {2, 1}, .values = Array<int64_t>{7, 1, 9}};

  const Program program = Program::Compile(plan, batch.keys).value();
  const Result result = Engine({.threads = 2}).Run(program, {&batch, 1}).value();
  std::println("ids on shard 1: {}", result.shards[1].ids);
}
