# Current protobuf needs its own config file, which Debian 12's does not have.
set(CMAKE_FIND_PACKAGE_PREFER_CONFIG ON)
find_package(Protobuf REQUIRED GLOBAL)
find_package(gRPC REQUIRED GLOBAL)

# Builds a library from `proto`, a path relative to the current source directory. `generator` is
# cpp for its messages, or grpc for its stubs.
function(sparseprep_add_proto target generator proto)
  set(output_directory ${CMAKE_CURRENT_BINARY_DIR}/generated)
  cmake_path(REMOVE_EXTENSION proto OUTPUT_VARIABLE stem)
  if(generator STREQUAL grpc)
    string(APPEND stem .grpc)
  endif()
  file(MAKE_DIRECTORY ${output_directory})
  add_custom_command(
    OUTPUT ${output_directory}/${stem}.pb.cc ${output_directory}/${stem}.pb.h
    COMMAND protobuf::protoc --proto_path=${CMAKE_CURRENT_SOURCE_DIR}
            --${generator}_out=${output_directory}
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${proto}
    DEPENDS ${proto}
    VERBATIM)
  add_library(${target} STATIC ${output_directory}/${stem}.pb.cc)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  target_include_directories(${target} SYSTEM PUBLIC ${output_directory})
  target_compile_options(${target} PRIVATE -w)
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()

sparseprep_add_proto(sparseprep_proto cpp sparseprep/v1/preprocessor.proto)
sparseprep_add_proto(sparseprep_stubs grpc sparseprep/v1/preprocessor.proto)
target_link_libraries(sparseprep_stubs PUBLIC sparseprep_proto gRPC::grpc++)
