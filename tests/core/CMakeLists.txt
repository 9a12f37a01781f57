add_executable(sparseprep_core_test
  base/array_test.cc
  base/buffer_pool_test.cc
  base/keys_test.cc
  columns/arrow_import_test.cc
  cpu/dictionary_encode_test.cc
  extract/invalid_table_test.cc
  extract/string_layout_test.cc
  extract/table_property_test.cc
  stages/dedup_test.cc
  stages/hash_test.cc
  stages/invalid_options_test.cc
  stages/unique_test.cc
  conformance_test.cc
  edge_cases_test.cc
  engine_test.cc
  invalid_request_test.cc
  property_test.cc
  resource_usage_test.cc
  cpu/lengths_test.cc
  simd/filter_kernels_test.cc
  cpu/tiny_keys_test.cc
)
target_compile_definitions(sparseprep_core_test PRIVATE
  SPARSEPREP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# The libraries account for the run time, so these files are compiled without optimization.
target_compile_options(sparseprep_core_test PRIVATE -O0)
target_link_libraries(sparseprep_core_test PRIVATE sparseprep_test_support GTest::gtest_main)
gtest_discover_tests(sparseprep_core_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

add_subdirectory(cuda)
