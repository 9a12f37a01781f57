find_package(absl REQUIRED)
find_package(hwy REQUIRED)
find_package(TBB REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# Every file in these directories is compiled, so a new stage needs no entry here.
file(GLOB sources CONFIGURE_DEPENDS
  *.cc base/*.cc simd/*.cc rows/*.cc cpu/*.cc columns/*.cc extract/*.cc stages/*.cc)

add_library(sparseprep_core STATIC
  ${sources}
  cuda/device.cc
  cuda/driver.cc
  cuda/id_encoder.cc
  cuda/id_filter.cc
  cuda/key_rules.cc
  cuda/partition_job.cc
  cuda/partitioner.cc
  cuda/row_matcher.cc
  cuda/self_check.cc
  cuda/session.cc
  cuda/stream_pool.cc
  cuda/upload_rows.cc
)
add_library(sparseprep::core ALIAS sparseprep_core)
# Highway includes each of these files once for each vector target.
list(FILTER sources INCLUDE REGEX "/simd/[^/]*$")
set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(sparseprep_core PUBLIC include PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(sparseprep_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(sparseprep_core
  PUBLIC absl::status absl::statusor
  PRIVATE absl::flat_hash_map absl::function_ref absl::strings hwy::hwy TBB::tbb)

# SSSE3 adds nothing over SSE4 and the baseline, and the kernels assume vectors of a fixed size.
target_compile_definitions(sparseprep_core PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

add_subdirectory(cuda)
