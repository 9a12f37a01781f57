#include "service/server/rpc/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <set>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "service/common/log.h"

namespace sparseprep {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

// The delay after accept runs out of descriptors or memory, when an immediate retry would fail too.
constexpr std::chrono::milliseconds kAcceptRetryDelay{20};

// How long an unreachable peer may leave a response unacknowledged.
constexpr int kTcpUserTimeoutMilliseconds = 20'000;

using Sockets = std::vector<FileDescriptor>;

absl::Status ToStatus(int error) { return absl::UnavailableError(std::strerror(error)); }

// Adds a listening socket and returns 0, or returns an errno.
int AddSocket(const sockaddr* socket_address, socklen_t size, Sockets& sockets) {
  FileDescriptor listener(socket(socket_address->sa_family, SOCK_STREAM | kSocketFlags, 0));
  if (!listener.valid()) return errno;
  // Accepted connections inherit these options.
  const auto set_option = [&](int level, int option, int value) {
    setsockopt(listener.get(), level, option, &value, sizeof(value));
  };
  if (socket_address->sa_family == AF_INET6) set_option(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (socket_address->sa_family != AF_UNIX) {
    set_option(SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(IPPROTO_TCP, TCP_USER_TIMEOUT, kTcpUserTimeoutMilliseconds);
  }
  if (bind(listener.get(), socket_address, size) != 0 || listen(listener.get(), SOMAXCONN) != 0)
    return errno;
  sockets.push_back(std::move(listener));
  return 0;
}

in_port_t& GetPortField(sockaddr* socket_address) {
  return socket_address->sa_family == AF_INET6
             ? reinterpret_cast<sockaddr_in6*>(socket_address)->sin6_port
             : reinterpret_cast<sockaddr_in*>(socket_address)->sin_port;
}

// Listens on one port of all the host's addresses. A `port` of 0 is replaced by the assigned port.
absl::StatusOr<Sockets> ListenOnPort(const std::string& host, int& port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* candidates = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &candidates)) {
    return absl::UnavailableError(gai_strerror(error));
  }
  const absl::Cleanup free_candidates = [candidates] { freeaddrinfo(candidates); };
  Sockets sockets;
  std::set<std::string> seen;  // A hosts file may list an address twice.
  int error = 0;
  for (addrinfo* entry = candidates; entry != nullptr; entry = entry->ai_next) {
    if (!seen.emplace(reinterpret_cast<char*>(entry->ai_addr), entry->ai_addrlen).second) continue;
    GetPortField(entry->ai_addr) = htons(static_cast<uint16_t>(port));
    error = AddSocket(entry->ai_addr, entry->ai_addrlen, sockets);
    if (error == EADDRINUSE) return ToStatus(error);
    // `host` may have an address in an unsupported family, so one bound address is sufficient.
    if (error != 0) continue;
    getsockname(sockets.back().get(), entry->ai_addr, &entry->ai_addrlen);
    port = ntohs(GetPortField(entry->ai_addr));
  }
  if (sockets.empty()) return ToStatus(error);
  return sockets;
}

bool IsBoundToLoopback(const FileDescriptor& socket) {
  sockaddr_storage socket_address{};
  socklen_t size = sizeof(socket_address);
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&socket_address), &size);
  if (socket_address.ss_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<sockaddr_in6*>(&socket_address)->sin6_addr);
  }
  return ntohl(reinterpret_cast<sockaddr_in*>(&socket_address)->sin_addr.s_addr) >> 24 ==
         IN_LOOPBACKNET;
}

bool IsStaleUnixSocket(const sockaddr* socket_address, socklen_t size) {
  const FileDescriptor probe(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  return probe.valid() && connect(probe.get(), socket_address, size) != 0 && errno == ECONNREFUSED;
}

// Replaces an existing file only if it is a socket with no listener.
absl::StatusOr<Sockets> ListenOnPath(const std::string& path) {
  sockaddr_un unix_address{.sun_family = AF_UNIX};
  path.copy(unix_address.sun_path, sizeof(unix_address.sun_path) - 1);
  const auto* socket_address = reinterpret_cast<const sockaddr*>(&unix_address);
  if (struct stat file{}; lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) return absl::UnavailableError("it exists and is not a socket");
    if (IsStaleUnixSocket(socket_address, sizeof(unix_address))) unlink(path.c_str());
  }
  Sockets sockets;
  if (const int error = AddSocket(socket_address, sizeof(unix_address), sockets))
    return ToStatus(error);
  return sockets;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const Address& address) {
  int port = address.port();
  absl::StatusOr<Sockets> sockets =
      address.is_unix() ? ListenOnPath(address.path()) : ListenOnPort(address.host(), port);
  if (!sockets.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address.ToString(), ": ", sockets.status().message()));
  }
  return std::unique_ptr<Listener>(new Listener(address.WithPort(port), *std::move(sockets)));
}

Listener::Listener(Address address, std::vector<FileDescriptor> sockets)
    : address_(std::move(address)), sockets_(std::move(sockets)) {}

Listener::~Listener() {
  if (address_.is_unix()) unlink(address_.path().c_str());
  thread_.request_stop();
  for (const FileDescriptor& listener : sockets_)
    shutdown(listener.get(), SHUT_RDWR);  // Wakes poll().
}

bool Listener::IsLocal() const {
  return address_.is_unix() || std::ranges::all_of(sockets_, IsBoundToLoopback);
}

void Listener::Start(Handler handler) {
  thread_ = std::jthread([this, handler = std::move(handler)](const std::stop_token& stop) {
    AcceptConnections(stop, handler);
  });
}

void Listener::AcceptConnections(const std::stop_token& stop, const Handler& handler) const {
  std::vector<pollfd> sources;
  sources.reserve(sockets_.size());
  for (const FileDescriptor& listener : sockets_)
    sources.push_back({.fd = listener.get(), .events = POLLIN});
  LogThrottle throttle;
  while (!stop.stop_requested()) {
    poll(sources.data(), sources.size(), -1);
    for (const pollfd& source : sources) {
      if (source.revents != POLLIN) continue;
      if (const int connection = accept4(source.fd, nullptr, nullptr, kSocketFlags);
          connection >= 0) {
        handler(source.fd, connection);
      } else if (const int error = errno;
                 error != EAGAIN && error != ECONNABORTED && !stop.stop_requested()) {
        if (throttle.TryAcquire()) {
          LogWarning(absl::StrCat("new connections must wait: ", std::strerror(error)));
        }
        std::this_thread::sleep_for(kAcceptRetryDelay);
      }
    }
  }
}

}  // namespace sparseprep
