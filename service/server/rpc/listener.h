#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "service/common/address.h"
#include "service/common/file_descriptor.h"

namespace sparseprep {

// Accepts a server's connections. It replaces gRPC's listener, which stops permanently when it runs
// out of descriptors, starts successfully when another server has bound some of a host name's
// addresses, and replaces the Unix socket of a running server.
class Listener {
 public:
  // Takes ownership of `connection`, a non-blocking socket.
  using Handler = std::function<void(int listener, int connection)>;

  // Connections wait in the backlog until Start. A Unix socket's mode comes from the umask.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const Address& address);

  // Stops accepting, and removes a Unix socket. Accepted connections stay open.
  ~Listener();

  // The bound address, in which port 0 is replaced by the assigned port.
  const Address& address() const { return address_; }

  // Whether only this host can connect.
  bool IsLocal() const;

  // Calls `handler` for each connection, on the listener's thread.
  void Start(Handler handler);

 private:
  Listener(Address address, std::vector<FileDescriptor> sockets);
  void AcceptConnections(const std::stop_token& stop, const Handler& handler) const;

  const Address address_;
  const std::vector<FileDescriptor> sockets_;
  std::jthread thread_;
};

}  // namespace sparseprep
