// Transport settings that the client and the server share.
#pragma once

#include <cstddef>
#include <cstdlib>

namespace sparseprep {

// The maximum that HTTP/2 allows. Each frame costs CPU time, and the default is 16 KiB.
inline constexpr int kMaxFrameBytes = (1 << 24) - 1;

// The client's keepalive interval during a call, and its keepalive timeout. The server must permit
// pings at this interval, or it closes the connection.
inline constexpr int kKeepaliveMilliseconds = 10'000;

// gRPC receives into small malloc blocks. glibc would return them to the kernel after each large
// message, and the page faults would cost more than receiving it. glibc derives its trim threshold
// from the largest block freed so far, up to 32 MiB, so this frees one of nearly that size. The
// block is never written, and thresholds that the program has set do not change. It affects the
// whole process, so only an executable's `main` calls it.
inline void RaiseMallocTrimThreshold() {
  void* volatile block = std::malloc(size_t{31} << 20);  // Volatile prevents elision of the calls.
  std::free(block);
}

}  // namespace sparseprep
