# Every build can compile the fuzzers, so that the linter checks them. Only Clang can link them.
foreach(name codec engine)
  set(target sparseprep_${name}_fuzzer)
  add_executable(${target} ${name}_fuzzer.cc)
  target_link_libraries(${target} PRIVATE sparseprep_wire_support)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  if(NOT SPARSEPREP_FUZZERS)
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()

find_package(TBB REQUIRED)
target_link_libraries(sparseprep_engine_fuzzer PRIVATE TBB::tbb)
