if(NOT SPARSEPREP_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/support support)
endif()

add_library(sparseprep_bench_engine MODULE EXCLUDE_FROM_ALL engine_library.cc)
target_link_libraries(sparseprep_bench_engine PRIVATE sparseprep::core sparseprep_cases)

# The libraries that `python -m bench` loads.
add_custom_target(benchmarks)
add_dependencies(benchmarks sparseprep_bench_engine)
if(SPARSEPREP_SERVICE)
  add_library(sparseprep_bench_client MODULE EXCLUDE_FROM_ALL client_library.cc engine_library.cc)
  target_link_libraries(sparseprep_bench_client PRIVATE sparseprep::client sparseprep_cases)
  add_dependencies(benchmarks sparseprep_bench_client)
  if(SPARSEPREP_TESTS)
    add_subdirectory(gpu)
  endif()
endif()
