// Reads this process's resource limits and memory usage.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace sparseprep {

// The lowest limits of the process's cgroup and its ancestors, in version 1 or 2.
struct CgroupLimits {
  // Includes memory.high, above which the kernel throttles the process.
  std::optional<int64_t> memory_bytes;
  std::optional<double> cpus;
};

// `root` is a prefix for the /proc and /sys paths, for tests.
CgroupLimits ReadCgroupLimits(const std::string& root = "");

// Returns the machine's RAM, or the cgroup's limit if that is less.
int64_t GetUsableMemoryBytes(const CgroupLimits& cgroup);

// Returns the number of CPUs in the affinity mask, or the cgroup's quota, rounded up, if that is
// less.
int CountUsableCpus(const CgroupLimits& cgroup);

struct HostResources {
  int machine_cpus = 1;
  int usable_cpus = 1;
  int64_t usable_memory_bytes = 0;
  // What RLIMIT_AS and RLIMIT_DATA allow beyond the process's current mappings, if they are set.
  std::optional<int64_t> free_address_space_bytes;
  std::optional<int64_t> free_data_bytes;
};

HostResources ReadHostResources();

// Returns the process's private resident size, which excludes mapped files and shared memory.
int64_t ReadResidentBytes();

}  // namespace sparseprep
