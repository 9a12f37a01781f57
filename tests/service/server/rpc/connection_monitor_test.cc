#include "service/server/rpc/connection_monitor.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <vector>

#include "gtest/gtest.h"

namespace sparseprep::test {
namespace {

constexpr std::chrono::seconds kTimeout{10};

class ConnectionMonitorTest : public testing::Test {
 protected:
  ConnectionMonitorTest() {
    OpenSockets();
    monitor_.AddConnection(sockets_[0]);
  }
  ~ConnectionMonitorTest() override { CloseSockets(); }

  void OpenSockets() {
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets_.data()), 0);
  }
  void CloseSockets() {
    for (const int socket : sockets_) close(socket);
  }

  // Writes until the socket is full. Returns false if it has been shut down.
  bool FillSocket() {
    while (send(sockets_[0], buffer_.data(), 4096, MSG_NOSIGNAL) > 0) continue;
    return errno == EAGAIN;
  }
  ssize_t DrainSocket() { return read(sockets_[1], buffer_.data(), buffer_.size()); }

  void AdvanceClock(int seconds) {
    for (int i = 0; i < seconds; ++i) {
      monitor_.ShutDownStalled(kTimeout, now_ += std::chrono::seconds(1));
    }
  }

  std::array<int, 2> sockets_{};
  std::vector<char> buffer_ = std::vector<char>(size_t{8} << 20);
  ConnectionMonitor monitor_;
  ConnectionMonitor::Clock::time_point now_;
};

TEST_F(ConnectionMonitorTest, TheTimeoutStartsWhenTheSocketBecomesFull) {
  AdvanceClock(100);
  ASSERT_TRUE(FillSocket());
  AdvanceClock(10);
  EXPECT_TRUE(FillSocket());
  AdvanceClock(1);
  EXPECT_FALSE(FillSocket());
}

TEST_F(ConnectionMonitorTest, ASlowReaderWhoseSocketIsAlwaysFullStaysConnected) {
  ASSERT_TRUE(FillSocket());
  const ssize_t capacity = DrainSocket();
  for (int round = 0; round < 30; ++round) {
    ASSERT_TRUE(FillSocket());
    AdvanceClock(3);
    DrainSocket();
  }
  AdvanceClock(1);
  ASSERT_TRUE(FillSocket());
  EXPECT_EQ(DrainSocket(), capacity);
}

TEST_F(ConnectionMonitorTest, AnotherSocketThatReusesTheDescriptorIsIgnored) {
  const int descriptor = sockets_[0];
  CloseSockets();
  OpenSockets();
  ASSERT_EQ(sockets_[0], descriptor);
  ASSERT_TRUE(FillSocket());
  AdvanceClock(100);
  EXPECT_TRUE(FillSocket());
}

}  // namespace
}  // namespace sparseprep::test
