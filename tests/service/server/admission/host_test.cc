#include "service/server/admission/host.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "gtest/gtest.h"

namespace sparseprep::test {
namespace {

namespace fs = std::filesystem;

// `memberships` is the content of /proc/self/cgroup. The paths in `files` are relative to
// /sys/fs/cgroup.
CgroupLimits ReadFakeCgroupLimits(const std::string& memberships,
                                  const std::map<std::string, std::string>& files) {
  const fs::path root = fs::temp_directory_path() / ("sparseprep-host-" + std::to_string(getpid()));
  const auto write_file = [](const fs::path& path, const std::string& text) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  };
  write_file(root / "proc/self/cgroup", memberships);
  for (const auto& [name, text] : files) write_file(root / "sys/fs/cgroup" / name, text);
  const CgroupLimits limits = ReadCgroupLimits(root);
  fs::remove_all(root);
  return limits;
}

TEST(Cgroup, UsesTheLowestLimitAmongAncestors) {
  const CgroupLimits limits =
      ReadFakeCgroupLimits("0::/pod/app", {{"pod/app/memory.max", "max"},
                                           {"pod/app/cpu.max", "150000 100000"},
                                           {"pod/memory.max", "4096"},
                                           {"pod/cpu.max", "400000 100000"},
                                           {"other/memory.max", "1"}});
  EXPECT_EQ(limits.memory_bytes, 4096);
  EXPECT_EQ(limits.cpus, 1.5);
}

TEST(Cgroup, UsesMemoryHighWhenItIsBelowMemoryMax) {
  EXPECT_EQ(
      ReadFakeCgroupLimits("0::/", {{"memory.max", "8192"}, {"memory.high", "4096"}}).memory_bytes,
      4096);
  EXPECT_EQ(
      ReadFakeCgroupLimits("0::/", {{"memory.max", "8192"}, {"memory.high", "max"}}).memory_bytes,
      8192);
}

TEST(Cgroup, ReadsVersion1ContainerLimitsAtTheMountPoints) {
  const CgroupLimits limits =
      ReadFakeCgroupLimits("5:memory:/docker/a:b\n4:cpu,cpuacct:/docker/a:b\n0::/",
                           {{"memory/memory.limit_in_bytes", "8192"},
                            {"cpu/cpu.cfs_quota_us", "50000"},
                            {"cpu/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.memory_bytes, 8192);
  EXPECT_EQ(limits.cpus, 0.5);
  EXPECT_EQ(GetUsableMemoryBytes(limits), 8192);
  EXPECT_EQ(CountUsableCpus(limits), 1);
}

TEST(Cgroup, UsesMachineResourcesWithoutLimits) {
  const CgroupLimits limits = ReadFakeCgroupLimits(
      "2:memory:/\n1:cpu:/\n0::/", {{"memory/memory.limit_in_bytes", "9223372036854771712"},
                                    {"cpu/cpu.cfs_quota_us", "-1"},
                                    {"cpu/cpu.cfs_period_us", "100000"},
                                    {"cpu.max", "max 100000"}});
  EXPECT_FALSE(limits.cpus);
  EXPECT_EQ(GetUsableMemoryBytes(limits), GetUsableMemoryBytes({}));
  EXPECT_GT(GetUsableMemoryBytes({}), ReadResidentBytes());
  EXPECT_GT(ReadResidentBytes(), 0);
}

}  // namespace
}  // namespace sparseprep::test
