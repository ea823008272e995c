# Kiln inside someone else's program: the cache, the autotuner, exports and the use of a driver.

# A stand-in for libcuda.so.1. The tests load it first, so that the runtime's dlopen finds it.
add_library(fake_cuda SHARED fake_cuda.cc fake_cuda_defaults.cc)
target_include_directories(fake_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_options(fake_cuda INTERFACE LINKER:--disable-new-dtags)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_cuda)

# The same for NVSHMEM's host library.
add_library(fake_nvshmem SHARED fake_nvshmem.cc)
target_link_libraries(fake_nvshmem PRIVATE fake_cuda)
set_target_properties(fake_nvshmem PROPERTIES OUTPUT_NAME nvshmem_host SOVERSION 3
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_cuda)

add_executable(kiln_host_tests
  cache_test.cc compatibility_test.cc embedding_test.cc export_test.cc nvshmem_test.cc
  overlap_test.cc reports_test.cc sandbox.cc stored_test.cc toolchain_test.cc)
set_source_files_properties(stored_test.cc PROPERTIES
  COMPILE_DEFINITIONS KILN_STORED="${CMAKE_CURRENT_SOURCE_DIR}/stored")
target_link_libraries(kiln_host_tests PRIVATE
  kiln_internals fake_cuda fake_nvshmem GTest::gmock_main)
target_precompile_headers(kiln_host_tests PRIVATE
  <absl/status/statusor.h> <absl/strings/str_cat.h> <filesystem> <gmock/gmock.h>)
add_test(NAME host COMMAND kiln_host_tests --gtest_brief=1)
add_test(NAME host.shared_cache COMMAND kiln_host_tests --gtest_brief=1 --gtest_repeat=50
  --gtest_filter=Cache.IsSharedBySixteenProcessesAtOnce)
set_tests_properties(host.shared_cache PROPERTIES LABELS exhaustive)

# This one uses the libraries as they are installed.
add_executable(kiln_budget_tests budget_test.cc sandbox.cc workspace_test.cc)
target_link_libraries(kiln_budget_tests PRIVATE Kiln::kernels fake_cuda GTest::gmock_main)
target_precompile_headers(kiln_budget_tests REUSE_FROM kiln_host_tests)
add_test(NAME budgets COMMAND kiln_budget_tests --gtest_brief=1)
set_tests_properties(budgets PROPERTIES LABELS unsanitized)

# This one has no compiler in it.
kiln_export(shipped SOURCES shipped_kernels.cc TARGETS sm80 sm_90a)
kiln_export(from_text IR fill.kiln TARGETS sm90)
add_executable(kiln_shipped_tests shipped_test.cc shipped_calls.c)
target_link_libraries(kiln_shipped_tests PRIVATE shipped from_text fake_cuda GTest::gmock_main)
set_source_files_properties(shipped_calls.c PROPERTIES COMPILE_OPTIONS "-std=c99;-Wpedantic;-Werror")
target_compile_definitions(kiln_shipped_tests PRIVATE KILN_PROJECT_VERSION="${PROJECT_VERSION}")
add_test(NAME shipped COMMAND kiln_shipped_tests --gtest_brief=1)

# One program saves kernels, and its twin without a compiler launches them.
add_executable(kiln_saving_tests saved_test.cc)
target_compile_definitions(kiln_saving_tests PRIVATE KILN_HAS_COMPILER)
target_link_libraries(kiln_saving_tests PRIVATE Kiln::kernels fake_cuda GTest::gmock_main)
add_executable(kiln_saved_tests saved_test.cc)
target_link_libraries(kiln_saved_tests PRIVATE Kiln::ahead_of_time fake_cuda GTest::gmock_main)
add_test(NAME saving COMMAND kiln_saving_tests --gtest_brief=1)
add_test(NAME saved COMMAND kiln_saved_tests --gtest_brief=1)
set_tests_properties(saving PROPERTIES FIXTURES_SETUP saved_kernels)
set_tests_properties(saved PROPERTIES FIXTURES_REQUIRED saved_kernels)
