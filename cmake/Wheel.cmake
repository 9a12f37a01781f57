# Adds the server and its launcher to the `python` component, which scikit-build-core installs.

# The system's libstdc++ may be older than the compiler's, and Python may have loaded it already.
option(SPARSEPREP_STATIC_LIBSTDCXX "Link the server and the module with a private libstdc++" ON)

foreach(target sparseprep sparseprep_native)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  if(SPARSEPREP_STATIC_LIBSTDCXX)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
  endif()
endforeach()

install(TARGETS sparseprep DESTINATION sparseprep/_server/bin COMPONENT python)
install(PROGRAMS tools/launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME sparseprep COMPONENT python)
