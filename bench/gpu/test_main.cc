// Runs the GPU tests, and fails if there is no GPU, if a test is skipped, or if no test ran.
// With --rehearse, no GPU is required and the kernels run on the host.

#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <string_view>

#include "tests/support/compare.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const bool rehearse = argc == 2 && std::string_view(argv[1]) == "--rehearse";
  if (!rehearse) {
    const auto& gpu = sparseprep::test::GetGpu();
    if (!gpu.ok()) {
      std::cerr << "cannot use the GPU: " << gpu.status().message() << "\n";
      return EXIT_FAILURE;
    }
    std::cout << "On " << (*gpu)->name() << "\n";
  }
  if (RUN_ALL_TESTS() != 0) return EXIT_FAILURE;
  const testing::UnitTest& unit_test = *testing::UnitTest::GetInstance();
  if (unit_test.skipped_test_count() == 0 && unit_test.successful_test_count() > 0) {
    return EXIT_SUCCESS;
  }
  std::cerr << "a test was skipped, or none ran\n";
  return EXIT_FAILURE;
}
