# `cpack` builds a .deb of the `server` component and a C++ runtime, in <build directory>/package.

# Debian 12's C++ runtime is older than the compiler's, so the package ships the compiler's.
set_property(TARGET sparseprep APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib/sparseprep")
foreach(name libstdc++.so.6 libgcc_s.so.1)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${name}
    OUTPUT_VARIABLE library OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  install(CODE "
    set(directory \$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/lib/sparseprep)
    file(MAKE_DIRECTORY \${directory})
    execute_process(COMMAND ${CMAKE_STRIP} -o \${directory}/${name} ${library} COMMAND_ERROR_IS_FATAL ANY)"
    COMPONENT runtime EXCLUDE_FROM_ALL)
endforeach()
file(CONFIGURE OUTPUT NOTICE CONTENT "\
libstdc++.so.6 and libgcc_s.so.1 are from GCC ${CMAKE_CXX_COMPILER_VERSION} (https://gcc.gnu.org),
copyright the Free Software Foundation, under the GPL version 3 with the GCC
Runtime Library Exception version 3.1.
")
install(FILES ${PROJECT_BINARY_DIR}/NOTICE TYPE DOC COMPONENT runtime EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
foreach(component server runtime)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} ${PROJECT_NAME} ${component} /)
endforeach()
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
set(CPACK_PACKAGE_CONTACT "The sparseprep project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "service that prepares sparse features for embedding tables")
set(CPACK_PACKAGE_DESCRIPTION "\
A gRPC server that merges, expands, truncates, hashes, deduplicates and
partitions batches of jagged id lists for recommender trainers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
