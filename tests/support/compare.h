// Compares results. Each FindDifference function describes the first difference, or returns an
// empty string if there is none: EXPECT_EQ(FindDifference(actual, expected), "").
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "sparseprep/engine.h"
#include "tests/support/cases.h"
#include "tests/support/reference.h"

namespace sparseprep::test {

// Compiles the request's plan and runs it on the request's batches or tables.
absl::StatusOr<Result> CompileAndRun(const Engine& engine, const Request& request,
                                     const RunOptions& options = {});

std::string FindDifference(const Tensors& actual, const Tensors& expected);
std::string FindDifference(const absl::StatusOr<Result>& actual, const ExpectedResult& expected,
                           const RunOptions& options = {});

// Returns the first GPU, or FAILED_PRECONDITION if there is none.
const absl::StatusOr<std::shared_ptr<Device>>& GetGpu();

// Runs the request on every vector target, single-threaded and multithreaded, with and without
// narrow_ids, offsets and key_health, using a StrictAllocator. Then runs the GPU kernels on the
// host, and on GetGpu() if there is a GPU.
std::string FindDifferenceOnAnyEngine(const Request& request, const ExpectedResult& expected);

// Formats the request in a few lines, truncating long arrays.
std::string DescribeRequest(const Request& request);

}  // namespace sparseprep::test
