#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"

namespace sparseprep {

// A client's shared memory, mapped into this process for the lifetime of the Segment. The client
// may modify it at any time, so no value that is read from it in place may determine an address.
class Segment {
 public:
  // Maps all of `fd`, which the caller still owns. It must be a writable memfd with regular pages,
  // sealed against shrinking, because accessing any other kind of file can raise SIGBUS.
  static absl::StatusOr<std::shared_ptr<const Segment>> Map(int fd, uint64_t max_bytes);

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  size_t size() const { return bytes_.size(); }

  // Returns `size` bytes at `offset`, after a bounds check. All access goes through this function.
  absl::StatusOr<std::span<char>> Slice(uint64_t offset, uint64_t size) const;

 private:
  Segment() = default;

  std::span<char> bytes_;
};

}  // namespace sparseprep
