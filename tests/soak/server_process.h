#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace sparseprep::soak {

// Runs `sparseprep serve` as a child process, which exits when this process exits or is killed.
class ServerProcess {
 public:
  // Blocks until the server is ready, and throws if it fails to start. Port 0 selects a free port.
  ServerProcess(const std::string& listen_address, const std::vector<std::string>& flags);
  ~ServerProcess();
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;

  const std::string& address() const { return address_; }
  int port() const { return std::stoi(address_.substr(address_.rfind(':') + 1)); }

  // The resident set size that the kernel reports, which includes mapped files.
  int64_t resident_bytes() const { return ReadProcStatusBytes("VmRSS:"); }
  int64_t peak_resident_bytes() const { return ReadProcStatusBytes("VmHWM:"); }

  double ReadMetric(const std::string& series) const;

  // Sends SIGSTOP, and returns once the process has stopped.
  void Suspend() const;
  void Resume() const;

  // Sends SIGTERM, and returns whether the exit status is 0.
  bool Stop();

 private:
  int64_t ReadProcStatusBytes(const std::string& field) const;

  pid_t pid_ = 0;
  int stdin_fd_ = -1;
  std::string address_;
  std::string metrics_address_;
};

}  // namespace sparseprep::soak
