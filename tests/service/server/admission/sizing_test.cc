#include "service/server/admission/sizing.h"

#include "gtest/gtest.h"
#include "tests/support/constants.h"

namespace sparseprep::test {
namespace {

constexpr int64_t kGiB = 1 << 30;
constexpr HostResources kHost{
    .machine_cpus = 64, .usable_cpus = 64, .usable_memory_bytes = 80 * kGiB};

TEST(ServerSize, ServersPerHostDividesTheDefaults) {
  const ServerSize size = ComputeServerSize({.servers_per_host = 8}, kHost).value();
  EXPECT_EQ(size.threads, 8);
  EXPECT_EQ(size.memory_budget, 8 * kGiB);
  EXPECT_FALSE(size.max_mapped_bytes);
}

TEST(ServerSize, DefaultsAreAtLeastOneThreadAndTheMinimumBudget) {
  const ServerSize size = ComputeServerSize({.servers_per_host = 10'000}, kHost).value();
  EXPECT_EQ(size.threads, 1);
  EXPECT_EQ(size.memory_budget, kMinMemoryBudget);
}

TEST(ServerSize, ExplicitValuesAreNotDivided) {
  const ServerSize size =
      ComputeServerSize({.threads = 100, .memory_budget = 90 * kGiB, .servers_per_host = 8}, kHost)
          .value();
  EXPECT_EQ(size.threads, 100);
  EXPECT_EQ(size.memory_budget, 90 * kGiB);
}

TEST(ServerSize, StacksBudgetAndSegmentsFitTheAddressSpace) {
  for (const int64_t free_bytes : {400 * kMiB, 600 * kMiB, 1500 * kMiB, 16 * kGiB}) {
    for (const SizingOptions& options : {SizingOptions{}, {.memory_budget = 64 * kGiB}}) {
      HostResources host = kHost;
      host.free_address_space_bytes = free_bytes;
      const ServerSize size = ComputeServerSize(options, host).value();
      EXPECT_GE(size.max_mapped_bytes, 0) << free_bytes;
      EXPECT_LE(size.process_thread_count * kThreadStackBytes + size.memory_budget / 2 * 3 +
                    size.max_mapped_bytes.value(),
                free_bytes);
    }
  }
}

TEST(ServerSize, TheDataLimitBoundsTheBudgetButNotSharedSegments) {
  HostResources host = kHost;
  host.free_data_bytes = kGiB;
  const ServerSize size = ComputeServerSize({}, host).value();
  EXPECT_LT(size.memory_budget, kGiB / 2);
  EXPECT_FALSE(size.max_mapped_bytes);
}

}  // namespace
}  // namespace sparseprep::test
