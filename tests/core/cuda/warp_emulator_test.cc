// Tests that the emulator detects each kind of error, and that the kernels need all their barriers.

#include "tests/support/warp_emulator.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "sparseprep/device.h"
#include "tests/support/host_driver.h"

namespace sparseprep::test {
namespace {

TEST(WarpEmulatorTest, LanesExchangeVotesAndWords) {
  WarpEmulator warp;
  std::vector<int32_t> neighbors(32);
  std::set<uint32_t> ballots;
  const auto kernel = [&] {
    warp.Store(warp.lane(), warp.lane() * 10);
    ballots.insert(warp.Ballot(warp.lane() % 4 == 1));
    warp.Sync();
    neighbors[warp.lane()] = warp.Load((warp.lane() + 1) % 32);
  };
  ASSERT_EQ(warp.Run(32, kernel), "");
  EXPECT_EQ(ballots, std::set<uint32_t>{0x22222222});
  for (int lane = 0; lane < 32; ++lane) EXPECT_EQ(neighbors[lane], (lane + 1) % 32 * 10);
}

TEST(WarpEmulatorTest, ShufflesLanesAtEveryBarrier) {
  WarpEmulator warp;
  std::vector<std::vector<int>> orders(10);
  const auto kernel = [&] {
    for (std::vector<int>& order : orders) {
      order.push_back(warp.lane());
      warp.Sync();
    }
  };
  ASSERT_EQ(warp.Run(0, kernel), "");
  EXPECT_EQ(std::set(orders.begin(), orders.end()).size(), orders.size());
  for (const auto& order : orders) EXPECT_EQ(std::set(order.begin(), order.end()).size(), 32);
}

TEST(WarpEmulatorTest, ReportsEachKindOfErrorAndRecovers) {
  WarpEmulator warp;
  const auto initialize = [&] {
    warp.Store(warp.lane(), 0);
    warp.Sync();
  };
  const std::vector<std::pair<std::string, std::function<void()>>> kernels = {
      {"out-of-bounds access to shared word 32", [&] { warp.Store(warp.lane() + 1, 0); }},
      {"out-of-bounds access to shared word -1", [&] { warp.Store(warp.lane() - 1, 0); }},
      {"read of uninitialized shared word 3", [&] { warp.Load(3); }},
      {"read of uninitialized shared word 4", [&] { warp.AtomicIncrement(4); }},
      {"data race on shared word 5", [&] { warp.Store(5, 1); }},
      {"data race",
       [&] {
         warp.Store(warp.lane(), 0);
         warp.Ballot(true);
         warp.Load(0);
       }},
      {"data race",
       [&] {
         initialize();
         warp.Load(0);
         warp.Ballot(true);
         warp.Store(warp.lane(), 1);
       }},
      {"data race",
       [&] {
         initialize();
         warp.AtomicOr(0, 1);
         warp.Load(0);
       }},
      {"lanes diverged", [&] {
         if (warp.lane() != 7) warp.Sync();
       }}};
  for (const auto& [expected, kernel] : kernels) {
    const std::string error = warp.Run(32, kernel);
    EXPECT_TRUE(error.starts_with(expected)) << error << ", not " << expected;
    EXPECT_EQ(warp.Run(32, initialize), "");
  }
}

// Returns the file name and line number of each warp barrier in the kernels' sources.
std::vector<std::pair<std::string, uint32_t>> FindBarriers() {
  std::vector<std::pair<std::string, uint32_t>> barriers;
  for (const auto& entry :
       std::filesystem::directory_iterator(SPARSEPREP_SOURCE_DIR "/core/cuda/kernels")) {
    std::ifstream file(entry.path());
    uint32_t line_number = 1;
    for (std::string line; std::getline(file, line); ++line_number) {
      if (line.contains(".Sync()")) barriers.emplace_back(entry.path().filename(), line_number);
    }
  }
  return barriers;
}

TEST(WarpBarrierTest, RemovingAnyBarrierFailsTheSelfCheck) {
  const auto barriers = FindBarriers();
  ASSERT_FALSE(barriers.empty());
  for (const auto& [file, line] : barriers) {
    const auto driver = std::make_shared<HostDriver>();
    driver->skip_barrier = [&](const std::source_location& location) {
      return location.line() == line && std::string_view(location.file_name()).ends_with(file);
    };
    const std::string error(Device::Open(driver).status().message());
    EXPECT_TRUE(error.contains("data race") || error.contains("uninitialized"))
        << file << ":" << line << " is not needed: " << error;
  }
}

}  // namespace
}  // namespace sparseprep::test
