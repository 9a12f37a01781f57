# This library defines OpenCuda. The other sources in this directory are part of sparseprep::core,
# and do not need the CUDA toolkit.
add_library(sparseprep_cuda STATIC)
set_target_properties(sparseprep_cuda PROPERTIES UNITY_BUILD OFF)
add_library(sparseprep::cuda ALIAS sparseprep_cuda)
target_include_directories(sparseprep_cuda PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(sparseprep_cuda PUBLIC sparseprep::core PRIVATE absl::strings)

if(NOT SPARSEPREP_CUDA)
  target_sources(sparseprep_cuda PRIVATE no_cuda.cc)
  return()
endif()

find_package(CUDAToolkit 13 REQUIRED)
target_sources(sparseprep_cuda PRIVATE cuda_driver.cc device_algorithms.cu launch.cu)
target_link_libraries(sparseprep_cuda PRIVATE CUDA::cudart_static)
# By default, a kernel that calls a host function compiles and then does nothing. The kernels are
# compressed because they would otherwise be larger than the rest of the server.
set(nvcc_options --extended-lambda --Werror=cross-execution-space-call -Xfatbin=-compress-all)
target_compile_options(sparseprep_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
# The project's own kernels must keep every variable in a register.
set_source_files_properties(launch.cu PROPERTIES COMPILE_OPTIONS
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
