# A user's project. check.sh copies it out of the checkout, with examples/first_kernels.cc.
cmake_minimum_required(VERSION 3.22)
project(FirstKernels LANGUAGES CXX)

if(KILN_URL)
  include(FetchContent)
  FetchContent_Declare(Kiln GIT_REPOSITORY ${KILN_URL} GIT_TAG ${KILN_TAG})
  FetchContent_MakeAvailable(Kiln)
else()
  find_package(Kiln REQUIRED)
endif()

add_executable(first_kernels first_kernels.cc)
target_link_libraries(first_kernels PRIVATE Kiln::kiln)
