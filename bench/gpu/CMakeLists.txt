# The binaries that `./dev gpu-bundle` packages, except the server.

add_library(sparseprep_bench_device MODULE EXCLUDE_FROM_ALL device_library.cc ../engine_library.cc)
target_link_libraries(sparseprep_bench_device PRIVATE sparseprep_test_support)
# Hides the statically linked CUDA runtime's symbols, so that they do not bind to PyTorch's copy.
target_link_options(sparseprep_bench_device PRIVATE LINKER:--exclude-libs=ALL)

set(tests core/conformance_test.cc core/property_test.cc core/cuda/device_test.cc
  core/extract/table_property_test.cc)
list(TRANSFORM tests PREPEND ${PROJECT_SOURCE_DIR}/tests/)
add_library(sparseprep_bundled_tests OBJECT EXCLUDE_FROM_ALL ${tests})
target_compile_definitions(sparseprep_bundled_tests PRIVATE SPARSEPREP_SOURCE_DIR=".")
target_compile_options(sparseprep_bundled_tests PRIVATE -O0)
find_package(GTest REQUIRED)
target_link_libraries(sparseprep_bundled_tests PUBLIC sparseprep_test_support GTest::gtest)
# Otherwise clang-tidy would check these sources twice.
set_target_properties(sparseprep_bundled_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(sparseprep_gpu_test EXCLUDE_FROM_ALL test_main.cc)
target_link_libraries(sparseprep_gpu_test PRIVATE sparseprep_bundled_tests)

# LD_LIBRARY_PATH would also make Python and compute-sanitizer load the bundle's libraries. Unlike
# a RUNPATH, an RPATH also applies to transitive dependencies.
foreach(target sparseprep_bench_device sparseprep_gpu_test)
  set_target_properties(${target} PROPERTIES BUILD_RPATH "$ORIGIN/../lib")
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

add_custom_target(gpu_bundle_parts)
add_dependencies(gpu_bundle_parts sparseprep sparseprep_bench_device sparseprep_gpu_test)
