#include "service/shared_memory/segment.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>

#include "core/base/status.h"

namespace sparseprep {

absl::StatusOr<std::shared_ptr<const Segment>> Segment::Map(int fd, uint64_t max_bytes) {
  // The seals are checked first, because a size that was read before sealing could be stale.
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    return MakeInvalidArgumentError("the descriptor is not a memfd with F_SEAL_SHRINK");
  }
  if ((seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0) {
    return MakeInvalidArgumentError("the memfd is sealed against writing");
  }
  // A punched hole in regular pages reads as zeros, but with huge pages the access raises SIGBUS if
  // none is free.
  if (struct statfs file_system{};
      fstatfs(fd, &file_system) != 0 || file_system.f_type != TMPFS_MAGIC) {
    return MakeInvalidArgumentError("the memfd has huge pages; expected regular pages");
  }
  struct stat file_status{};
  if (fstat(fd, &file_status) != 0 || file_status.st_size <= 0) {
    return MakeInvalidArgumentError("the memfd is empty");
  }
  const auto size = static_cast<uint64_t>(file_status.st_size);
  if (size > max_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the memfd has ", size, " bytes, and this connection may register ", max_bytes, " more"));
  }

  std::shared_ptr<Segment> segment(new Segment);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the memfd");
  segment->bytes_ = {static_cast<char*>(start), size};
  return segment;
}

Segment::~Segment() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

absl::StatusOr<std::span<char>> Segment::Slice(uint64_t offset, uint64_t size) const {
  // This avoids computing offset + size, which could overflow.
  if (offset > bytes_.size() || size > bytes_.size() - offset) {
    return MakeInvalidArgumentError(size, " bytes at offset ", offset,
                                    " are outside the segment of ", bytes_.size(), " bytes");
  }
  return bytes_.subspan(offset, size);
}

}  // namespace sparseprep
