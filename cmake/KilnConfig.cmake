# Defines Kiln::kiln, Kiln::kernels and Kiln::command.
include(CMakeFindDependencyMacro)
find_dependency(absl)
include(${CMAKE_CURRENT_LIST_DIR}/KilnTargets.cmake)
