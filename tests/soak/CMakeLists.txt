add_executable(sparseprep_soak
  main.cc fault_injection.cc server_process.cc table_mutator.cc text_log.cc workload.cc)
target_compile_definitions(sparseprep_soak PRIVATE SPARSEPREP_BIN="$<TARGET_FILE:sparseprep>")
target_compile_options(sparseprep_soak PRIVATE -O1)
target_link_libraries(sparseprep_soak
  PRIVATE sparseprep::client sparseprep_byte_buffer sparseprep_client_codec sparseprep_test_support)
add_dependencies(sparseprep_soak sparseprep)
