#include "service/server/admission/host.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"

namespace sparseprep {
namespace {

// Returns the positive numbers at the start of the file. "max" and -1 mean no limit, and end the
// list.
std::vector<int64_t> ReadNumbers(const std::string& path) {
  std::ifstream file(path);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

template <class T>
void LowerLimit(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

void ReadCgroupDirectory(const std::string& directory, CgroupLimits& limits) {
  for (const char* name : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
    for (const int64_t bytes : ReadNumbers(directory + name))
      LowerLimit(limits.memory_bytes, bytes);
  }
  std::vector<int64_t> quota_and_period;
  for (const char* name : {"/cpu.max", "/cpu.cfs_quota_us", "/cpu.cfs_period_us"}) {
    for (const int64_t time : ReadNumbers(directory + name)) quota_and_period.push_back(time);
  }
  if (quota_and_period.size() == 2) {
    LowerLimit(limits.cpus,
               static_cast<double>(quota_and_period[0]) / static_cast<double>(quota_and_period[1]));
  }
}

struct MemoryUsage {
  int64_t mapped_bytes;
  int64_t private_resident_bytes;
  int64_t data_bytes;
};

MemoryUsage ReadMemoryUsage() {
  int64_t mapped = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  int64_t ignored = 0;
  int64_t data = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> shared >> ignored >> ignored >> data;
  const int64_t page_bytes = sysconf(_SC_PAGESIZE);
  return {.mapped_bytes = mapped * page_bytes,
          .private_resident_bytes = (resident - shared) * page_bytes,
          .data_bytes = data * page_bytes};
}

std::optional<int64_t> GetFreeBytes(int resource, int64_t used_bytes) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || !std::in_range<int64_t>(limit.rlim_cur)) {
    return std::nullopt;
  }
  return std::max<int64_t>(static_cast<int64_t>(limit.rlim_cur) - used_bytes, 0);
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& root) {
  CgroupLimits limits;
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // ID:CONTROLLERS:PATH, with no controllers in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    for (const absl::string_view controller : absl::StrSplit(fields[1], ',')) {
      const std::string mount = root + "/sys/fs/cgroup/" + std::string(controller);
      // In a container, the mount point may be the process's own cgroup, and `path` may not exist.
      std::string path = fields[2];
      for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
        path.resize(end);
        ReadCgroupDirectory(mount + path, limits);
      }
    }
  }
  return limits;
}

int64_t GetUsableMemoryBytes(const CgroupLimits& cgroup) {
  const int64_t ram = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(cgroup.memory_bytes.value_or(ram), ram);
}

int CountUsableCpus(const CgroupLimits& cgroup) {
  cpu_set_t mask;
  // This fails only on a host with more CPUs than CPU_SETSIZE.
  const double cpus =
      sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : CPU_SETSIZE;
  return static_cast<int>(std::ceil(std::min(cgroup.cpus.value_or(cpus), cpus)));
}

HostResources ReadHostResources() {
  const CgroupLimits cgroup = ReadCgroupLimits();
  const MemoryUsage usage = ReadMemoryUsage();
  return {.machine_cpus = static_cast<int>(sysconf(_SC_NPROCESSORS_CONF)),
          .usable_cpus = CountUsableCpus(cgroup),
          .usable_memory_bytes = GetUsableMemoryBytes(cgroup),
          .free_address_space_bytes = GetFreeBytes(RLIMIT_AS, usage.mapped_bytes),
          .free_data_bytes = GetFreeBytes(RLIMIT_DATA, usage.data_bytes)};
}

int64_t ReadResidentBytes() { return ReadMemoryUsage().private_resident_bytes; }

}  // namespace sparseprep
