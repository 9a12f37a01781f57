#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "service/client/deadline.h"
#include "service/common/file_descriptor.h"

namespace sparseprep {

// A connection to a server's SegmentRegistryServer. Closing it invalidates the tokens that it
// returned. Thread-safe.
class SegmentRegistryClient {
 public:
  // `socket_path` is the path of the server's gRPC socket. Returns null if the server does not
  // offer shared memory.
  static std::shared_ptr<SegmentRegistryClient> Open(const std::string& socket_path);

  explicit SegmentRegistryClient(FileDescriptor socket) : socket_(std::move(socket)) {}

  // Returns false once either end has disconnected. This end does so when a registration times out.
  bool IsConnected() const;

  // Returns the memfd's token. DEADLINE_EXCEEDED means that the server does not respond.
  absl::StatusOr<std::string> Register(int fd, const Deadline& deadline);

  void Unregister(const std::string& token);

 private:
  bool WaitForEvents(int16_t events, Seconds timeout) const;
  void Disconnect();

  const FileDescriptor socket_;
  // Allows one pending request at a time, because a response does not identify its request.
  std::timed_mutex exchange_mutex_;
  std::atomic<bool> timed_out_ = false;
};

}  // namespace sparseprep
