#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "service/common/file_descriptor.h"
#include "service/shared_memory/registry.h"

namespace sparseprep {

struct SegmentRegistryLimits {
  size_t connections = 256;
  // These two limits apply to each connection.
  size_t segments = 64;
  uint64_t bytes = uint64_t{16} << 30;
  // This limit applies to all connections together.
  uint64_t total_bytes = UINT64_MAX;
};

// Listens on the Unix socket on which clients register segments, as docs/wire.md describes. One
// thread serves all connections with non-blocking I/O.
class SegmentRegistryServer {
 public:
  // Replaces any file at `path` with a socket, whose mode the umask determines. `registry` must
  // outlive the server.
  static absl::StatusOr<std::unique_ptr<SegmentRegistryServer>> Start(
      const std::string& path, SegmentRegistry& registry, SegmentRegistryLimits limits = {});

  // Removes the socket, and unregisters every segment that was registered through it.
  ~SegmentRegistryServer();

 private:
  SegmentRegistryServer(std::string path, FileDescriptor listener, SegmentRegistry& registry,
                        SegmentRegistryLimits limits);
  void RunEventLoop();

  const std::string path_;
  const FileDescriptor listener_;
  SegmentRegistry& registry_;
  const SegmentRegistryLimits limits_;
  std::jthread thread_;
};

}  // namespace sparseprep
