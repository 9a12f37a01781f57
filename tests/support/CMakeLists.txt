find_package(absl REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

add_library(sparseprep_cases STATIC EXCLUDE_FROM_ALL cases.cc)
target_include_directories(sparseprep_cases PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sparseprep_cases PUBLIC sparseprep::core PRIVATE nlohmann_json::nlohmann_json)
# Parsing is never timed, so it is compiled with less optimization.
target_compile_options(sparseprep_cases PRIVATE -O1)

add_library(sparseprep_host_driver STATIC EXCLUDE_FROM_ALL
  fiber.cc host_driver.cc host_kernels.cc strict_allocator.cc warp_emulator.cc)
target_include_directories(sparseprep_host_driver PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sparseprep_host_driver PUBLIC sparseprep::core PRIVATE absl::strings)
# Sanitizers cannot follow a jump between stacks, and would double the cost of each barrier.
set_source_files_properties(fiber.cc warp_emulator.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
# A kernel runs on one thread, and TSan cannot follow its calls across fibers.
set_source_files_properties(host_kernels.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)

# This library does not depend on GoogleTest, so that any harness can use it.
add_library(sparseprep_test_support STATIC EXCLUDE_FROM_ALL
  compare.cc
  corrupt.cc
  corrupt_tables.cc
  describe.cc
  random_cells.cc
  random_layouts.cc
  random_requests.cc
  random_rows.cc
  random_schema.cc
  random_stages.cc
  random_tables.cc
  random_values.cc
  reference.cc
  reference_extract.cc
  reference_id_stages.cc
  reference_partition.cc
  reference_stages.cc
  reference_values.cc
  rows.cc
)
target_include_directories(sparseprep_test_support SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(sparseprep_test_support
  PUBLIC sparseprep_cases sparseprep_host_driver sparseprep::cuda PRIVATE absl::strings ${XXHASH_LIBRARY})

if(SPARSEPREP_SERVICE)
  add_library(sparseprep_wire_support STATIC EXCLUDE_FROM_ALL
    canonical_tables.cc noncanonical_requests.cc protobuf_oracle.cc trim_comparison.cc)
  target_link_libraries(sparseprep_wire_support PUBLIC sparseprep_client_codec sparseprep_test_support)
endif()
