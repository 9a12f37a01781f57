add_executable(sparseprep_cuda_test
  device_test.cc failure_test.cc session_test.cc warp_emulator_test.cc)
target_compile_definitions(sparseprep_cuda_test PRIVATE
  SPARSEPREP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(sparseprep_cuda_test PRIVATE -O0)
target_link_libraries(sparseprep_cuda_test PRIVATE sparseprep_test_support absl::flat_hash_map GTest::gtest_main)
gtest_discover_tests(sparseprep_cuda_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
