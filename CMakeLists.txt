cmake_minimum_required(VERSION 4.4)

file(STRINGS python/sparseprep/_version.py version REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(sparseprep VERSION ${version} LANGUAGES C CXX)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS python/sparseprep/_version.py)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "sparseprep needs GCC 16, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}")
endif()

find_program(SPARSEPREP_NVCC nvcc)
string(COMPARE NOTEQUAL ${SPARSEPREP_NVCC} SPARSEPREP_NVCC-NOTFOUND has_nvcc)

option(SPARSEPREP_CUDA "Compile the GPU kernels" ${has_nvcc})
option(SPARSEPREP_INSTALL "Add the rules for installing and packaging" ${PROJECT_IS_TOP_LEVEL})
option(SPARSEPREP_SERVICE "Build the gRPC service and the sparseprep executable" ON)
option(SPARSEPREP_PYTHON "Build the Python package's native module, which needs SPARSEPREP_SERVICE" OFF)
option(SPARSEPREP_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SPARSEPREP_FUZZERS "Build the fuzzers, which need Clang" OFF)
option(SPARSEPREP_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Parsing headers takes most of a file's compile time, so files are compiled in batches.
if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
  set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
endif()

# Options are designated-initializer structs, whose omitted fields take their defaults on purpose.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")
# Debian 12's Abseil includes <ciso646>, which libstdc++ answers with a #warning.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-cpp>)

if(SPARSEPREP_CUDA)
  # Turing to Blackwell. Later GPUs compile the last one's PTX when they start.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120
    CACHE STRING "The GPUs to compile for")
  # The newest that nvcc 13.0 has, which also binds the headers that core/cuda/launch.cu includes.
  set(CMAKE_CUDA_STANDARD 20)
  # nvcc 13.0 refuses GCC 16 as its host compiler.
  if(NOT DEFINED ENV{CUDAHOSTCXX})
    find_program(CMAKE_CUDA_HOST_COMPILER NAMES g++-15 g++-14 g++-13 g++-12 REQUIRED)
  endif()
  enable_language(CUDA)
  # That compiler's libstdc++ must not be linked in place of the newer one, so core/cuda links CUDA's
  # runtime by its path.
  set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES "")
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
endif()

# On glibc 2.28, a later package caches this, so a second configure would add -pthread to every
# command and recompile everything.
unset(THREADS_HAVE_PTHREAD_ARG CACHE)

add_subdirectory(core)
include(cmake/OldGlibc.cmake)
if(SPARSEPREP_SERVICE)
  add_subdirectory(proto)
  add_subdirectory(service)
endif()
if(SPARSEPREP_PYTHON)
  add_subdirectory(python/bindings)
endif()
if(SKBUILD)
  include(cmake/Wheel.cmake)
endif()
if(SPARSEPREP_INSTALL)
  include(cmake/Install.cmake)
endif()
if(SPARSEPREP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SPARSEPREP_BENCHMARKS)
  add_subdirectory(bench)
endif()
