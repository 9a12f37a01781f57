#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <string>

#include "absl/status/status.h"
#include "service/client/channel.h"
#include "service/client/segment_pool.h"
#include "tests/support/cases.h"

namespace sparseprep::soak {

// A misbehaving client, which modifies its tables in shared memory while the server reads them.
class TableMutator {
 public:
  // `socket_path` is the path of the server's gRPC socket.
  explicit TableMutator(const std::string& socket_path);

  // Makes one call. Returns an error unless the server gives a well-formed reply, rejects the
  // table, or is overloaded.
  absl::Status SendRequest(const test::Request& request);

  int64_t reply_count() const { return reply_count_; }
  int64_t rejection_count() const { return rejection_count_; }

 private:
  const std::unique_ptr<Channel> channel_;
  SegmentPool segments_;
  BufferPool allocator_;
  std::mt19937 random_{1};
  int64_t reply_count_ = 0;
  int64_t rejection_count_ = 0;
};

}  // namespace sparseprep::soak
