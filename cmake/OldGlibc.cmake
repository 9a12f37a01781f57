# Defines what the service and the tests use, and the headers of the wheel's glibc 2.28 lack.
include(CheckCXXSymbolExists)

check_cxx_symbol_exists(F_SEAL_FUTURE_WRITE fcntl.h SPARSEPREP_HAS_FUTURE_WRITE_SEAL)
if(NOT SPARSEPREP_HAS_FUTURE_WRITE_SEAL)
  add_compile_definitions(F_SEAL_FUTURE_WRITE=0x10)
endif()

check_cxx_symbol_exists(mallinfo2 malloc.h SPARSEPREP_HAS_MALLINFO2)
if(NOT SPARSEPREP_HAS_MALLINFO2)
  add_compile_definitions(mallinfo2=mallinfo)
endif()
