add_executable(sparseprep_service_test
  codec/convert_test.cc
  codec/plan_decoder_test.cc
  codec/reply_test.cc
  codec/request_test.cc
  codec/sparse_test.cc
  codec/table_test.cc
  codec/trim_test.cc
  codec/wire_compatibility_test.cc
  server/processor/plan_cache_test.cc
  server/processor/processor_test.cc
  server/rpc/connection_monitor_test.cc
  server/rpc/gpu_server_test.cc
  server/rpc/server_test.cc
  shared_memory/shared_memory_test.cc
)
# -O0 compiles faster, and the tests spend their time in the libraries.
target_compile_options(sparseprep_service_test PRIVATE -O0)
target_link_libraries(sparseprep_service_test
  PRIVATE sparseprep::client sparseprep_server sparseprep_wire_support GTest::gtest_main)
gtest_discover_tests(sparseprep_service_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

add_executable(sparseprep_client_test
  client/client_test.cc
  client/client_timeout_test.cc
  client/mock_server_test.cc
  client/request_limit_test.cc
  client/shared_memory_transport_test.cc
  client/table_test.cc
  ../soak/server_process.cc
  ../soak/table_mutator.cc
  ../soak/text_log.cc
)
add_dependencies(sparseprep_client_test sparseprep)
target_compile_options(sparseprep_client_test PRIVATE -O0)
target_compile_definitions(sparseprep_client_test PRIVATE
  SPARSEPREP_BIN="$<TARGET_FILE:sparseprep>" SPARSEPREP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(sparseprep_client_test
  PRIVATE sparseprep::client sparseprep_server sparseprep_test_support GTest::gtest_main)
gtest_discover_tests(sparseprep_client_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# This executable does not link gRPC, so ThreadSanitizer instruments all of its code.
add_executable(sparseprep_admission_test
  server/admission/host_test.cc
  server/admission/memory_admission_test.cc
  server/admission/overload_policy_test.cc
  server/admission/pushback_test.cc
  server/admission/sizing_test.cc
  server/admission/work_queue_test.cc
)
target_compile_options(sparseprep_admission_test PRIVATE -O0)
target_link_libraries(sparseprep_admission_test PRIVATE sparseprep_processor GTest::gtest_main)
gtest_discover_tests(sparseprep_admission_test DISCOVERY_MODE PRE_TEST)
