# `cmake --install` has two components: `libraries`, for find_package(sparseprep), and `server`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/sparseprep)

# Adds `target` to `export_set`, and recursively each of this project's static libraries that it
# links and that is not exported yet.
function(sparseprep_export_target export_set target)
  get_target_property(real_name ${target} ALIASED_TARGET)
  if(real_name)
    set(target ${real_name})
  endif()
  get_property(exported TARGET ${target} PROPERTY EXPORT_NAME SET)
  if(exported)
    return()
  endif()
  string(REPLACE sparseprep_ "" name ${target})
  set_property(TARGET ${target} PROPERTY EXPORT_NAME ${name})

  foreach(property INTERFACE_INCLUDE_DIRECTORIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
    get_property(directories TARGET ${target} PROPERTY ${property})
    list(TRANSFORM directories REPLACE "^.+$" "$<BUILD_INTERFACE:\\0>")
    set_property(TARGET ${target} PROPERTY ${property} ${directories})
  endforeach()
  install(TARGETS ${target} EXPORT ${export_set}
    ARCHIVE COMPONENT libraries
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

  get_property(libraries TARGET ${target} PROPERTY LINK_LIBRARIES)
  list(FILTER libraries INCLUDE REGEX "^sparseprep")
  foreach(library IN LISTS libraries)
    sparseprep_export_target(${export_set} ${library})
  endforeach()
endfunction()

set(export_sets core cuda)
install(DIRECTORY core/include/ TYPE INCLUDE COMPONENT libraries)
target_compile_features(sparseprep_core INTERFACE $<INSTALL_INTERFACE:cxx_std_23>)

if(SPARSEPREP_SERVICE)
  list(APPEND export_sets client)
  install(DIRECTORY service/include/ TYPE INCLUDE COMPONENT libraries)

  # The RPATH lets the server load libraries outside the system directories. It is set at build
  # time, because CMake pads an RPATH that it rewrites at install time with empty entries, which
  # the loader treats as the working directory.
  set_target_properties(sparseprep PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS sparseprep COMPONENT server)
  install(DIRECTORY proto/sparseprep TYPE DATA COMPONENT server)
  install(FILES LICENSE TYPE DOC RENAME copyright COMPONENT server)
  include(${CMAKE_CURRENT_LIST_DIR}/Deb.cmake)
endif()

foreach(export_set IN LISTS export_sets)
  sparseprep_export_target(${export_set} sparseprep_${export_set})
  install(EXPORT ${export_set} NAMESPACE sparseprep::
    DESTINATION ${package_directory} COMPONENT libraries)
endforeach()

configure_file(${CMAKE_CURRENT_LIST_DIR}/sparseprepConfig.cmake.in sparseprepConfig.cmake @ONLY)
write_basic_package_version_file(sparseprepConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(
  FILES ${PROJECT_BINARY_DIR}/sparseprepConfig.cmake
        ${PROJECT_BINARY_DIR}/sparseprepConfigVersion.cmake
  DESTINATION ${package_directory}
  COMPONENT libraries)
