#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <stdexcept>
#include <string>

#include "service/common/file_descriptor.h"
#include "service/shared_memory/segment.h"

namespace sparseprep::test {

// Returns a shared-memory segment that contains `bytes`.
inline std::shared_ptr<const Segment> MakeSegment(const std::string& bytes) {
  const FileDescriptor file(memfd_create("test", MFD_ALLOW_SEALING));
  if (write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
    throw std::runtime_error("cannot write to a memfd");
  }
  fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK);
  return Segment::Map(file.get(), bytes.size()).value();
}

}  // namespace sparseprep::test
