#include "service/server/rpc/connection_monitor.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <iterator>

#include "service/common/file_descriptor.h"

namespace sparseprep {
namespace {

constexpr std::chrono::milliseconds kCheckInterval{100};

ino_t GetInode(int socket) {
  struct stat file{};
  return fstat(socket, &file) == 0 ? file.st_ino : 0;
}

int GetSendBufferSize(int socket) {
  int bytes = 0;
  socklen_t size = sizeof(bytes);
  getsockopt(socket, SOL_SOCKET, SO_SNDBUF, &bytes, &size);
  return bytes;
}

void SetSendBufferSize(int socket, int bytes) {
  const int half = bytes / 2;  // The kernel doubles it.
  setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &half, sizeof(half));
}

}  // namespace

void ConnectionMonitor::AddConnection(int socket) {
  const std::lock_guard lock(mutex_);
  connections_[socket] = {.inode = GetInode(socket)};
}

void ConnectionMonitor::ShutDownStalled(std::chrono::duration<double> timeout,
                                        Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  if (now < next_check_) return;
  next_check_ = now + kCheckInterval;
  for (auto entry = connections_.begin(); entry != connections_.end();) {
    entry = CheckConnection(entry->first, entry->second, timeout, now) ? std::next(entry)
                                                                       : connections_.erase(entry);
  }
}

bool ConnectionMonitor::CheckConnection(int socket, Connection& connection,
                                        std::chrono::duration<double> timeout,
                                        Clock::time_point now) {
  pollfd source{.fd = socket, .events = POLLOUT};
  poll(&source, 1, 0);
  if ((source.revents & POLLNVAL) != 0) return false;
  const bool writable = source.revents != 0;
  if (writable && !connection.stalled_since) return true;

  // gRPC may close `socket`, and another file may reuse its number. A duplicate always refers to
  // the same file.
  const FileDescriptor duplicate(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  if (!duplicate.valid()) return true;
  if (GetInode(duplicate.get()) != connection.inode) return false;

  int queued_bytes = 0;
  ioctl(duplicate.get(), SIOCOUTQ, &queued_bytes);
  if (writable || !connection.stalled_since || queued_bytes != connection.queued_bytes) {
    if (connection.send_buffer_bytes) {
      SetSendBufferSize(duplicate.get(), *connection.send_buffer_bytes);
    }
    connection = {.inode = connection.inode,
                  .stalled_since = writable ? std::nullopt : std::optional(now),
                  .queued_bytes = queued_bytes};
    return true;
  }

  if (now - *connection.stalled_since < timeout / 2) return true;
  if (connection.send_buffer_bytes) {
    shutdown(duplicate.get(), SHUT_RDWR);
    return false;
  }
  // A queue that is refilled after each read also has a constant size. With a smaller buffer it
  // cannot return to that size, so in the second half of `timeout` any read is visible.
  connection.send_buffer_bytes = GetSendBufferSize(duplicate.get());
  SetSendBufferSize(duplicate.get(), queued_bytes / 4);
  connection.stalled_since = now;
  return true;
}

}  // namespace sparseprep
