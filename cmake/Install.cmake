# Installs the libraries, the command, the headers, and what find_package(Kiln) and pkg-config find.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Kiln)

install(TARGETS kiln kiln_kernels kiln_ahead_of_time kiln_runtime_library kiln_command
  EXPORT KilnTargets)
install(DIRECTORY include/ kernels/include/ TYPE INCLUDE)
install(FILES ${KILN_OCML_NOTICE} TYPE DOC RENAME ocml-copyright)
install(FILES THIRD_PARTY_NOTICES TYPE DOC)
install(EXPORT KilnTargets NAMESPACE Kiln:: DESTINATION ${package_folder})

write_basic_package_version_file(KilnConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/KilnConfig.cmake cmake/KilnExport.cmake
  ${PROJECT_BINARY_DIR}/KilnConfigVersion.cmake DESTINATION ${package_folder})

# Paths are relative to the file, so that an installation can be moved.
function(kiln_pkg_config pc_name pc_library pc_requires pc_description)
  file(RELATIVE_PATH pkg_config_to_prefix
    ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  configure_file(cmake/kiln.pc.in ${pc_name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${pc_name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
kiln_pkg_config(kiln kiln absl_statusor ${PROJECT_DESCRIPTION})
kiln_pkg_config(kiln-kernels kiln_kernels kiln "Kiln's tuned kernels")
kiln_pkg_config(kiln-runtime kiln_runtime "" "Launches kernels that Kiln exported")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_NAME kiln)
  set(CPACK_PACKAGE_CONTACT "The Kiln project")
  set(CPACK_PACKAGE_DESCRIPTION "Kernels are C++ lambdas, compiled for NVIDIA and AMD GPUs.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS libabsl-dev)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  include(CPack)
endif()
