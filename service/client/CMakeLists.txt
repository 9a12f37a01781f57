# Encodes requests and decodes replies. It does not depend on gRPC.
add_library(sparseprep_client_codec STATIC
  ../codec/plan_encoder.cc
  ../codec/reply_decoder.cc
  ../codec/request_batches.cc
  ../codec/request_encoder.cc
)
target_include_directories(sparseprep_client_codec PUBLIC ../include)
target_link_libraries(sparseprep_client_codec PUBLIC sparseprep_codec)

add_library(sparseprep_client STATIC
  call.cc
  channel.cc
  client.cc
  deadline.cc
  receive_memory.cc
  replica_set.cc
  request_limit.cc
  segment_pool.cc
  segment_registry_client.cc
  shared_memory_transport.cc
  unary_call.cc
)
add_library(sparseprep::client ALIAS sparseprep_client)
target_include_directories(sparseprep_client PUBLIC ../include)
target_link_libraries(sparseprep_client
  PUBLIC sparseprep::core
  PRIVATE absl::cord sparseprep_address sparseprep_byte_buffer sparseprep_client_codec
          sparseprep_health_proto sparseprep_pem)
