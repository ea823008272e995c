# A program that ships a kernel and no compiler. This folder also builds by itself, against an
# installed Kiln.
cmake_minimum_required(VERSION 3.22)
project(ExportedSaxpy LANGUAGES C CXX)

if(NOT TARGET Kiln::kiln)
  find_package(Kiln REQUIRED)
endif()

kiln_export(blas SOURCES kernels.cc TARGETS sm80 sm86 sm89 sm90 gfx942 gfx1100)

add_executable(exported_saxpy main.c)
target_link_libraries(exported_saxpy PRIVATE blas)
