#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <mutex>
#include <optional>

namespace sparseprep {

// Shuts down Unix connections whose peer has stopped reading, as TCP_USER_TIMEOUT does for TCP.
// Cancelling a call is not enough: gRPC keeps a partly written response until its write ends.
// Thread-safe.
class ConnectionMonitor {
 public:
  using Clock = std::chrono::steady_clock;

  // The caller keeps ownership of `socket`, and may close it at any time.
  void AddConnection(int socket);

  // Shuts down each connection that has been unwritable, with nothing read from it, for `timeout`.
  // Call it periodically.
  void ShutDownStalled(std::chrono::duration<double> timeout, Clock::time_point now = Clock::now());

 private:
  struct Connection {
    ino_t inode = 0;
    // Both describe the current stall, if `stalled_since` is set.
    std::optional<Clock::time_point> stalled_since;
    int queued_bytes = 0;
    // SO_SNDBUF's value to restore, while it is reduced.
    std::optional<int> send_buffer_bytes;
  };

  // Returns false once `socket` no longer needs monitoring.
  static bool CheckConnection(int socket, Connection& connection,
                              std::chrono::duration<double> timeout, Clock::time_point now);

  std::mutex mutex_;
  std::map<int, Connection> connections_;  // By descriptor.
  Clock::time_point next_check_;
};

}  // namespace sparseprep
