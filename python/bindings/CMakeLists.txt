find_package(absl REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 3 CONFIG REQUIRED)

# Split mode is what lets one binary serve Python 3.10 and later.
nanobind_add_module(sparseprep_native
  BACKEND_MODULE nanobind_backend NB_DOMAIN sparseprep NB_SUPPRESS_WARNINGS NOMINSIZE PROTECT_STACK
  batch_reader.cc
  fork_guard.cc
  module.cc
  request_functions.cc
  result_writer.cc
  runner.cc
  table_functions.cc
  table_reader.cc
)
# clang-tidy would not find this directory's configuration from a batch in the build directory.
set_target_properties(sparseprep_native PROPERTIES OUTPUT_NAME _native UNITY_BUILD OFF)
target_link_libraries(sparseprep_native PRIVATE sparseprep_client_codec sparseprep_processor absl::cleanup Python::NumPy)
target_link_options(sparseprep_native PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS sparseprep_native DESTINATION sparseprep COMPONENT python)
