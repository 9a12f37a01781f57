find_package(absl REQUIRED)
find_package(CLI11 REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(spdlog REQUIRED)

# Memory that clients on this host share with the server.
add_library(sparseprep_shared STATIC
  shared_memory/registry_server.cc
  shared_memory/registry.cc
  shared_memory/request_memory.cc
  shared_memory/segment.cc
)
target_include_directories(sparseprep_shared PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sparseprep_shared PUBLIC sparseprep::core absl::strings)

# Encodes and decodes messages. It does not link gRPC.
add_library(sparseprep_codec STATIC
  codec/batch_decoder.cc
  codec/batch_encoder.cc
  codec/key_lists.cc
  codec/tensor/convert.cc
  codec/plan_decoder.cc
  codec/reply.cc
  codec/request.cc
  codec/status_details.cc
  codec/plan_limits.cc
  codec/tensor/shared_range.cc
  codec/table/index_set.cc
  codec/table_decoder.cc
  codec/table_encoder.cc
  codec/table/trim.cc
  codec/table/trim_chunk.cc
  codec/table/trim_views.cc
  codec/table/typed_column.cc
  codec/wire/rope.cc
  codec/tensor/sparse.cc
  codec/tensor/tensor_decoder.cc
  codec/tensor/tensor_encoder.cc
  codec/wire/wire_reader.cc
  codec/wire/wire_writer.cc
)
target_include_directories(sparseprep_codec PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sparseprep_codec
  PUBLIC sparseprep_shared sparseprep_proto absl::flat_hash_map absl::flat_hash_set absl::inlined_vector
         absl::str_format absl::strings
  PRIVATE hwy::hwy)
set_source_files_properties(codec/tensor/convert.cc PROPERTIES COMPILE_DEFINITIONS
  "$<TARGET_PROPERTY:sparseprep_core,COMPILE_DEFINITIONS>")  # The engine's vector targets.

# Admission and request processing. It does not link gRPC, so sanitizers instrument all of it.
add_library(sparseprep_processor STATIC
  server/admission/host.cc
  server/admission/memory_admission.cc
  server/admission/memory_tracker.cc
  server/admission/overload_policy.cc
  server/admission/pushback.cc
  server/admission/sizing.cc
  server/admission/work_queue.cc
  server/processor/plan_cache.cc
  server/processor/processor.cc
)
target_link_libraries(sparseprep_processor PUBLIC sparseprep_codec absl::cord)

sparseprep_add_proto(sparseprep_health_proto cpp transport/health.proto)

add_library(sparseprep_byte_buffer STATIC transport/byte_buffer.cc)
target_link_libraries(sparseprep_byte_buffer PUBLIC sparseprep_codec gRPC::grpc++)

add_library(sparseprep_address STATIC common/address.cc)
target_include_directories(sparseprep_address PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sparseprep_address PUBLIC sparseprep::core absl::strings)

add_library(sparseprep_pem STATIC transport/pem.cc)
target_include_directories(sparseprep_pem PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sparseprep_pem PUBLIC sparseprep::core PRIVATE absl::strings OpenSSL::Crypto)

add_subdirectory(client)

add_library(sparseprep_server STATIC
  common/log.cc
  server/rpc/metrics.cc
  server/rpc/connection_monitor.cc
  server/rpc/listener.cc
  server/rpc/process_calls.cc
  server/rpc/server.cc
  server/rpc/tls.cc
)
# In a unity build, GCC mistakes a source file that defines a private nested class for a header.
target_compile_options(sparseprep_server PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_compile_definitions(sparseprep_server PUBLIC SPARSEPREP_VERSION="${PROJECT_VERSION}")
target_link_libraries(sparseprep_server
  PUBLIC sparseprep_address sparseprep_byte_buffer sparseprep_processor sparseprep_stubs
  PRIVATE absl::cleanup gRPC::grpc++_reflection nlohmann_json::nlohmann_json sparseprep_pem prometheus-cpp::pull spdlog::spdlog)

add_executable(sparseprep
  cli/client_commands.cc
  cli/flags.cc
  cli/json.cc
  cli/load.cc
  cli/load_report.cc
  cli/load_requests.cc
  cli/load_run.cc
  cli/main.cc
  cli/serve.cc
  cli/serve_flags.cc
)
target_link_libraries(sparseprep
  PRIVATE sparseprep::client sparseprep::cuda sparseprep_server absl::synchronization CLI11::CLI11)
