#include "service/client/segment_registry_client.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "service/shared_memory/protocol.h"

namespace sparseprep {
namespace {

using std::chrono::milliseconds;

// A server that takes longer to register a segment is considered unresponsive.
constexpr milliseconds kRegistrationTimeout{1000};

// Whether the peer of `socket` runs as the user that owns `socket_path`. In a directory such as
// /tmp, another user could have bound the registry's path.
bool IsOwnedByPeer(int socket, const std::string& socket_path) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  struct stat file{};
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         stat(socket_path.c_str(), &file) == 0 && peer.uid == file.st_uid;
}

bool SendDescriptor(int socket, int fd) {
  char packet_type = kRegisterOpcode;
  iovec payload{.iov_base = &packet_type, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(fd))> control{};
  const msghdr header{.msg_iov = &payload,
                      .msg_iovlen = 1,
                      .msg_control = control.data(),
                      .msg_controllen = control.size()};
  cmsghdr* rights = CMSG_FIRSTHDR(&header);
  rights->cmsg_len = CMSG_LEN(sizeof(fd));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
  return sendmsg(socket, &header, MSG_NOSIGNAL) > 0;
}

}  // namespace

std::shared_ptr<SegmentRegistryClient> SegmentRegistryClient::Open(const std::string& socket_path) {
  const std::string registry_path = socket_path + kRegistrySocketSuffix;
  sockaddr_un address{.sun_family = AF_UNIX};
  if (registry_path.size() >= sizeof(address.sun_path)) return nullptr;
  registry_path.copy(address.sun_path, registry_path.size());
  FileDescriptor connection(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto* generic_address = reinterpret_cast<const sockaddr*>(&address);
  if (!connection.valid() || connect(connection.get(), generic_address, sizeof(address)) != 0 ||
      !IsOwnedByPeer(connection.get(), socket_path)) {
    return nullptr;
  }
  return std::make_shared<SegmentRegistryClient>(std::move(connection));
}

bool SegmentRegistryClient::IsConnected() const {
  return !WaitForEvents(POLLRDHUP, Seconds::zero());
}

absl::StatusOr<std::string> SegmentRegistryClient::Register(int fd, const Deadline& deadline) {
  const auto timeout_error = [] { return absl::DeadlineExceededError("registration timed out"); };
  std::unique_lock lock(exchange_mutex_, std::defer_lock);
  if (!deadline.Wait([&](Seconds timeout) { return lock.try_lock_for(timeout); }) || timed_out_) {
    return timeout_error();
  }
  if (!SendDescriptor(socket_.get(), fd)) {
    Disconnect();
    return absl::UnavailableError("the registration socket is closed");
  }
  if (!deadline.Wait([&](Seconds timeout) { return WaitForEvents(POLLIN, timeout); },
                     kRegistrationTimeout)) {
    timed_out_ = true;
    Disconnect();  // A late response would be mistaken for the next one.
    return timeout_error();
  }
  std::array<char, 1 + kTokenBytes> response;
  const ssize_t size = recv(socket_.get(), response.data(), response.size(), 0);
  if (size != std::ssize(response) || response.front() != 0) {
    return absl::UnavailableError("the server rejected the segment");
  }
  return std::string(response.begin() + 1, response.end());
}

void SegmentRegistryClient::Unregister(const std::string& token) {
  const std::string packet = kUnregisterOpcode + token;
  if (send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL) < 0) Disconnect();
}

bool SegmentRegistryClient::WaitForEvents(int16_t events, Seconds timeout) const {
  pollfd poll_entry{.fd = socket_.get(), .events = events};
  const auto timeout_ms = static_cast<int>(std::chrono::ceil<milliseconds>(timeout).count());
  return poll(&poll_entry, 1, timeout_ms) > 0;
}

void SegmentRegistryClient::Disconnect() { shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace sparseprep
