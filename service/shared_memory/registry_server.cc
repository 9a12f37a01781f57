#include "service/shared_memory/registry_server.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <list>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "service/common/catch_exceptions.h"

namespace sparseprep {
namespace {

// The delay after running out of descriptors or memory, when an immediate retry would fail again.
constexpr std::chrono::milliseconds kErrorBackoff{20};

struct Packet {
  std::string bytes;
  std::vector<FileDescriptor> descriptors;
  bool descriptors_truncated = false;
};

// Returns nullopt if the connection is closed or has failed.
std::optional<Packet> ReceivePacket(int socket) {
  // One byte longer than the longest valid packet, so that a truncated packet is still invalid.
  std::array<char, 2 + kTokenBytes> bytes;
  // The kernel closes the descriptors that do not fit.
  constexpr size_t kMaxDescriptors = 2;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> control;
  iovec io_vector{.iov_base = bytes.data(), .iov_len = bytes.size()};
  msghdr header{.msg_iov = &io_vector,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
  Packet packet;
  packet.descriptors.reserve(kMaxDescriptors);
  const ssize_t size = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
  if (size < 0) return std::nullopt;

  // Even an empty packet can carry descriptors.
  const cmsghdr* control_message = CMSG_FIRSTHDR(&header);
  if (control_message != nullptr && control_message->cmsg_level == SOL_SOCKET &&
      control_message->cmsg_type == SCM_RIGHTS) {
    for (size_t offset = 0; CMSG_LEN(offset) < control_message->cmsg_len; offset += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(control_message) + offset, sizeof(fd));
      packet.descriptors.emplace_back(fd);
    }
  }
  if (size == 0) return std::nullopt;
  packet.bytes.assign(bytes.data(), size);
  packet.descriptors_truncated = (header.msg_flags & MSG_CTRUNC) != 0;
  return packet;
}

// One client's connection. Its destructor unregisters the client's segments.
class Connection {
 public:
  Connection(FileDescriptor socket, SegmentRegistry& registry, const SegmentRegistryLimits& limits)
      : socket_(std::move(socket)), registry_(registry), limits_(limits) {}

  ~Connection() {
    for (const auto& [token, size] : segment_sizes_) registry_.Remove(token);
  }

  int socket() const { return socket_.get(); }

  // Handles one packet. Returns false if the connection should be closed.
  bool HandlePacket() {
    std::optional<Packet> packet = ReceivePacket(socket());
    if (!packet) return false;
    if (packet->bytes.front() == kUnregisterOpcode) {
      UnregisterSegment(packet->bytes.substr(1));
      return true;
    }
    const absl::StatusOr<std::string> token = RegisterSegment(*packet);
    packet.reset();
    const std::string reply = static_cast<char>(token.status().code()) +
                              (token.ok() ? *token : std::string(token.status().message()));
    // The socket is non-blocking, so send() fails if the client has stopped reading.
    return send(socket(), reply.data(), reply.size(), MSG_NOSIGNAL) >= 0;
  }

 private:
  absl::StatusOr<std::string> RegisterSegment(const Packet& packet) {
    if (packet.bytes != std::string{kRegisterOpcode} || packet.descriptors.size() != 1 ||
        packet.descriptors_truncated) {
      return MakeInvalidArgumentError("expected the byte R with one descriptor, or F and a token");
    }
    if (segment_sizes_.size() >= limits_.segments) {
      return absl::ResourceExhaustedError(
          absl::StrCat("this connection is at its limit of ", limits_.segments, " segments"));
    }
    const uint64_t max_bytes =
        std::min(limits_.bytes - registered_bytes_, limits_.total_bytes - registry_.mapped_bytes());
    SP_ASSIGN_OR_RETURN(const std::shared_ptr<const Segment> segment,
                        Segment::Map(packet.descriptors.front().get(), max_bytes));
    SP_ASSIGN_OR_RETURN(std::string token, registry_.Add(segment));
    segment_sizes_.emplace(token, segment->size());
    registered_bytes_ += segment->size();
    return token;
  }

  // Ignores the tokens of other connections.
  void UnregisterSegment(const std::string& token) {
    if (const auto entry = segment_sizes_.extract(token)) {
      registered_bytes_ -= entry.mapped();
      registry_.Remove(token);
    }
  }

  const FileDescriptor socket_;
  SegmentRegistry& registry_;
  const SegmentRegistryLimits& limits_;
  std::map<std::string, size_t> segment_sizes_;  // Keyed by token.
  uint64_t registered_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SegmentRegistryServer>> SegmentRegistryServer::Start(
    const std::string& path, SegmentRegistry& registry, SegmentRegistryLimits limits) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) {
    return MakeInvalidArgumentError(path, " is too long for a socket");
  }
  path.copy(address.sun_path, path.size());
  unlink(path.c_str());
  FileDescriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!listener.valid() ||
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen on unix:", path));
  }
  return std::unique_ptr<SegmentRegistryServer>(
      new SegmentRegistryServer(path, std::move(listener), registry, limits));
}

SegmentRegistryServer::SegmentRegistryServer(std::string path, FileDescriptor listener,
                                             SegmentRegistry& registry,
                                             SegmentRegistryLimits limits)
    : path_(std::move(path)),
      listener_(std::move(listener)),
      registry_(registry),
      limits_(limits),
      thread_([this] { RunEventLoop(); }) {}

SegmentRegistryServer::~SegmentRegistryServer() {
  unlink(path_.c_str());
  shutdown(listener_.get(), SHUT_RDWR);  // The thread receives POLLHUP and exits.
}

void SegmentRegistryServer::RunEventLoop() {
  std::list<Connection> connections;
  std::vector<pollfd> poll_fds;
  bool stopping = false;

  const auto serve_ready_sockets = [&] {
    poll_fds.assign({{.fd = listener_.get(), .events = POLLIN}});
    for (const Connection& connection : connections) {
      poll_fds.push_back({.fd = connection.socket(), .events = POLLIN});
    }
    if (poll(poll_fds.data(), poll_fds.size(), -1) < 0) return absl::ErrnoToStatus(errno, "poll");
    stopping = (poll_fds.front().revents & POLLHUP) != 0;

    auto poll_fd = poll_fds.begin() + 1;
    for (auto connection = connections.begin(); connection != connections.end(); ++poll_fd) {
      connection = poll_fd->revents == 0 || connection->HandlePacket()
                       ? std::next(connection)
                       : connections.erase(connection);
    }
    if (poll_fds.front().revents != POLLIN) return absl::OkStatus();
    FileDescriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket.valid()) return absl::ErrnoToStatus(errno, "accept");
    if (connections.size() < limits_.connections) {
      connections.emplace_back(std::move(socket), registry_, limits_);
    }
    return absl::OkStatus();
  };
  while (!stopping) {
    if (!CatchExceptions(serve_ready_sockets).ok()) std::this_thread::sleep_for(kErrorBackoff);
  }
}

}  // namespace sparseprep
