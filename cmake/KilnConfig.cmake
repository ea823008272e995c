# Defines Kiln::kiln, Kiln::kernels, Kiln::runtime, Kiln::command and kiln_export().
include(CMakeFindDependencyMacro)
find_dependency(absl)
include(${CMAKE_CURRENT_LIST_DIR}/KilnTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/KilnExport.cmake)
