file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(kiln_kernel_objects OBJECT ${sources})
target_precompile_headers(kiln_kernel_objects PRIVATE <kiln/kiln.h>)
target_include_directories(kiln_kernel_objects PRIVATE . include ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(kiln_kernel_objects PRIVATE absl::statusor)

add_library(kiln_kernels SHARED $<TARGET_OBJECTS:kiln_kernel_objects>)
add_library(Kiln::kernels ALIAS kiln_kernels)
target_link_libraries(kiln_kernels PUBLIC kiln)
target_include_directories(kiln_kernels PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set_target_properties(kiln_kernels PROPERTIES
  EXPORT_NAME kernels VERSION ${PROJECT_VERSION} SOVERSION 0)
