#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "service/client/segment_registry_client.h"
#include "service/shared_memory/segment.h"

namespace sparseprep {

// The segments that one client has registered with a server. Thread-safe.
class SegmentPool {
  struct Mapping;

 public:
  // One call's use of a segment. The pool must outlive it.
  class Lease {
   public:
    // Reuses or creates a segment of at least `bytes`. The lease converts to false on failure.
    Lease(SegmentPool& pool, size_t bytes, const Deadline& deadline);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    explicit operator bool() const { return segment_ != nullptr; }
    // Whether the lease failed because the server did not respond.
    bool timed_out() const { return timed_out_; }
    const std::string& token() const { return token_; }

    // The segment is not leased again while any copy of this pointer exists. A copy may outlive the
    // pool.
    const std::shared_ptr<const Segment>& segment() const { return segment_; }

    // Records that the first `bytes` of the segment have been written.
    void RecordWrite(size_t bytes);
    // The largest write that any lease of this segment has recorded.
    size_t resident_bytes() const;

    // Set it to false if the server may still access the segment, which is then evicted.
    void set_reusable(bool reusable) { reusable_ = reusable; }

   private:
    SegmentPool& pool_;
    std::string token_;
    std::shared_ptr<Mapping> mapping_;
    std::shared_ptr<const Segment> segment_;
    bool timed_out_ = false;
    bool reusable_ = true;
  };

  // `socket_path` is the path of the server's gRPC socket.
  explicit SegmentPool(std::string socket_path);

  // Evicts a segment that recent calls have not used. Call it for every call, even one that does
  // not use shared memory.
  void RecordCallAndEvictIdleSegment();

 private:
  struct Slot {
    std::shared_ptr<Mapping> mapping;
    std::string token;  // Empty until the server has registered the segment.
    bool in_call = false;
    uint64_t last_call_index = 0;
  };
  using Slots = std::list<Slot>;

  // The following four functions require `mutex_`.

  // Returns `slots_.end()` if no free segment fits.
  Slots::iterator FindFreeSlot(size_t bytes);
  // Releases `lock` while it waits for the server, so that other calls keep their own deadlines.
  absl::StatusOr<Slots::iterator> CreateSlot(size_t bytes, const Deadline& deadline,
                                             std::unique_lock<std::mutex>& lock);
  // Evicts slots until a segment of `bytes` is within the pool's limits. Returns whether it is.
  bool EvictToFit(size_t bytes);
  // The segment stays mapped while a result references it.
  void EvictSlot(Slots::iterator slot);

  const std::string socket_path_;
  std::mutex mutex_;
  std::shared_ptr<SegmentRegistryClient> registry_;
  Slots slots_;  // The most recently released is last.
  uint64_t call_count_ = 0;
};

}  // namespace sparseprep
