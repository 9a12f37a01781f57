#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cstdint>
#include <memory>

#include "tests/support/compare.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {

inline int64_t GetPeakResidentBytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

inline void ExpectRejectedBeforeAllocating(
    const Request& request, int64_t max_output_bytes = EngineOptions().max_output_bytes) {
  SCOPED_TRACE(DescribeRequest(request));
  const auto allocator = std::make_shared<StrictAllocator>();
  const int64_t peak_before = GetPeakResidentBytes();
  const absl::Status status =
      CompileAndRun(Engine({.max_output_bytes = max_output_bytes, .allocator = allocator}), request)
          .status();
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
  EXPECT_LT(allocator->counts().bytes_requested, 4 << 20);
  EXPECT_LT(GetPeakResidentBytes() - peak_before, 64 << 20)
      << "memory was allocated outside the allocator";
}

}  // namespace sparseprep::test
