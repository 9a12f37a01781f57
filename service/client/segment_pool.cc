#include "service/client/segment_pool.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/base/status.h"

namespace sparseprep {
namespace {

// Both are below the server's limits for a connection.
constexpr size_t kMaxSegmentCount = 48;
constexpr size_t kMaxPoolBytes = size_t{12} << 30;
constexpr size_t kMaxSegmentBytes = kMaxPoolBytes / 2;

// A segment is evicted after this many consecutive calls that do not use it.
constexpr uint64_t kMaxIdleCalls = 64;

// Each result in shared memory keeps a mapping, and Linux allows a process 65,530 by default.
constexpr int kMaxMappingCount = 4096;
std::atomic<int> mapping_count = 0;

std::atomic<int> fork_count = 0;

constexpr size_t kMinHeadroomBytes = size_t{1} << 20;
// Limits a headroom of three times the size, so that `kMaxSegmentCount` segments fit in the pool.
constexpr size_t kMaxTripleHeadroomBytes = size_t{64} << 20;

// Lets later, larger calls reuse a segment. Capacity costs no memory until it is written.
size_t AddHeadroom(size_t bytes) {
  return bytes + std::max(bytes / 4, std::min(3 * bytes, kMaxTripleHeadroomBytes)) +
         kMinHeadroomBytes;
}

}  // namespace

struct SegmentPool::Mapping {
  explicit Mapping(std::shared_ptr<const Segment> mapped) : segment(std::move(mapped)) {
    ++mapping_count;
  }
  ~Mapping() { --mapping_count; }

  // A child process forked after the segment's creation may still reference a result in it.
  bool IsFree() const { return !is_referenced && fork_count == fork_count_at_creation; }

  const std::shared_ptr<const Segment> segment;
  const int fork_count_at_creation = fork_count;
  std::atomic<bool> is_referenced = false;
  // Only the segment's current lease writes it.
  size_t resident_bytes = 0;
};

SegmentPool::SegmentPool(std::string socket_path) : socket_path_(std::move(socket_path)) {
  static std::once_flag once;
  std::call_once(once, [] { pthread_atfork([] { ++fork_count; }, nullptr, nullptr); });
}

SegmentPool::Lease::Lease(SegmentPool& pool, size_t bytes, const Deadline& deadline) : pool_(pool) {
  std::unique_lock lock(pool.mutex_);
  if (pool.registry_ && !pool.registry_->IsConnected()) {
    pool.registry_.reset();
    pool.slots_.clear();
  }
  auto slot = pool.FindFreeSlot(bytes);
  if (slot == pool.slots_.end()) {
    const absl::StatusOr<Slots::iterator> created =
        pool.CreateSlot(AddHeadroom(bytes), deadline, lock);
    timed_out_ = absl::IsDeadlineExceeded(created.status());
    if (!created.ok()) return;
    slot = *created;
  }

  token_ = slot->token;
  mapping_ = slot->mapping;
  segment_ = {slot->mapping->segment.get(),
              [mapping = slot->mapping](const Segment*) { mapping->is_referenced = false; }};
  slot->mapping->is_referenced = true;
  slot->in_call = true;
}

SegmentPool::Lease::~Lease() {
  if (!segment_) return;
  const std::lock_guard lock(pool_.mutex_);
  const auto slot = std::ranges::find(pool_.slots_, token_, &Slot::token);
  if (slot == pool_.slots_.end()) return;
  slot->in_call = false;
  slot->last_call_index = pool_.call_count_;
  pool_.slots_.splice(pool_.slots_.end(), pool_.slots_, slot);
  if (!reusable_) pool_.EvictSlot(slot);
}

void SegmentPool::Lease::RecordWrite(size_t bytes) {
  mapping_->resident_bytes = std::max(mapping_->resident_bytes, bytes);
}

size_t SegmentPool::Lease::resident_bytes() const { return mapping_->resident_bytes; }

void SegmentPool::RecordCallAndEvictIdleSegment() {
  const std::lock_guard lock(mutex_);
  ++call_count_;
  // Unmapping is slow, so each call evicts at most one segment.
  const auto is_stale = [&](const Slot& slot) {
    return !slot.in_call && call_count_ - slot.last_call_index > kMaxIdleCalls;
  };
  const auto stale = std::ranges::find_if(slots_, is_stale);
  if (stale != slots_.end()) EvictSlot(stale);
}

SegmentPool::Slots::iterator SegmentPool::FindFreeSlot(size_t bytes) {
  // The most recently used segment is the most likely to be in the CPU cache.
  const auto found = std::find_if(slots_.rbegin(), slots_.rend(), [&](const Slot& slot) {
    if (slot.in_call || !slot.mapping->IsFree()) return false;
    const size_t size = slot.mapping->segment->size();
    // Skips a segment whose `resident_bytes` far exceeds `bytes`, because SharedMemoryTransport
    // copies out a result that uses little of its segment.
    return size >= bytes && size <= 2 * AddHeadroom(bytes) &&
           slot.mapping->resident_bytes <= bytes + std::max(bytes, kMinHeadroomBytes);
  });
  return found == slots_.rend() ? slots_.end() : std::prev(found.base());
}

absl::StatusOr<SegmentPool::Slots::iterator> SegmentPool::CreateSlot(
    size_t bytes, const Deadline& deadline, std::unique_lock<std::mutex>& lock) {
  if (bytes > kMaxSegmentBytes || mapping_count >= kMaxMappingCount || !EvictToFit(bytes)) {
    return absl::ResourceExhaustedError("the segment pool is full");
  }
  if (!registry_) registry_ = SegmentRegistryClient::Open(socket_path_);
  const std::shared_ptr<SegmentRegistryClient> registry = registry_;
  if (!registry) return absl::UnavailableError("the server offers no shared memory");
  const FileDescriptor file(memfd_create("sparseprep", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.valid() || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    return absl::ResourceExhaustedError("cannot create a memfd");
  }
  SP_ASSIGN_OR_RETURN(auto segment, Segment::Map(file.get(), bytes));
  // The slot counts against the pool's limits from now on, and no other call reuses or evicts it.
  const auto slot = slots_.insert(
      slots_.end(), {.mapping = std::make_shared<Mapping>(std::move(segment)), .in_call = true});

  lock.unlock();
  const absl::StatusOr<std::string> token = registry->Register(file.get(), deadline);
  lock.lock();
  if (registry != registry_) {
    // Another call found the connection closed, and cleared the slots.
    return token.ok() ? absl::UnavailableError("the registration socket is closed")
                      : token.status();
  }
  if (!token.ok()) {
    slots_.erase(slot);
    return token.status();
  }
  slot->token = *token;
  return slot;
}

bool SegmentPool::EvictToFit(size_t bytes) {
  for (const Slot& slot : slots_) bytes += slot.mapping->segment->size();
  while (slots_.size() >= kMaxSegmentCount || bytes > kMaxPoolBytes) {
    const auto oldest = std::ranges::find(slots_, false, &Slot::in_call);
    if (oldest == slots_.end()) return false;
    bytes -= oldest->mapping->segment->size();
    EvictSlot(oldest);
  }
  return true;
}

void SegmentPool::EvictSlot(Slots::iterator slot) {
  registry_->Unregister(slot->token);
  slots_.erase(slot);
}

}  // namespace sparseprep
