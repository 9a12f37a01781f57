#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <string>

#include "gtest/gtest.h"

namespace sparseprep::test {

// A loopback port that the test owns. It refuses connections, or after Listen lets them connect but
// never responds.
class UnresponsivePort {
 public:
  UnresponsivePort() {
    sockaddr_in socket_address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(socket_address);
    EXPECT_EQ(bind(socket_, reinterpret_cast<sockaddr*>(&socket_address), size), 0);
    EXPECT_EQ(getsockname(socket_, reinterpret_cast<sockaddr*>(&socket_address), &size), 0);
    address_ = "127.0.0.1:" + std::to_string(ntohs(socket_address.sin_port));
  }
  UnresponsivePort(const UnresponsivePort&) = delete;
  UnresponsivePort& operator=(const UnresponsivePort&) = delete;
  ~UnresponsivePort() { close(socket_); }

  const std::string& address() const { return address_; }
  void Listen() const { EXPECT_EQ(listen(socket_, 1), 0); }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string address_;
};

}  // namespace sparseprep::test
