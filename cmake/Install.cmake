# Installs the libraries, the command, the headers and the package that find_package(Kiln) finds.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Kiln)

install(TARGETS kiln kiln_kernels kiln_command EXPORT KilnTargets)
install(DIRECTORY include/ kernels/include/ TYPE INCLUDE)
install(EXPORT KilnTargets NAMESPACE Kiln:: DESTINATION ${package_folder})

write_basic_package_version_file(KilnConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/KilnConfig.cmake ${PROJECT_BINARY_DIR}/KilnConfigVersion.cmake
  DESTINATION ${package_folder})
