# One suite for four simulated PEs, and for two processes where there are a GPU and NVSHMEM.

add_executable(kiln_nvshmem_tests nvshmem_test.cc)
target_include_directories(kiln_nvshmem_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(kiln_nvshmem_tests PRIVATE Kiln::kiln GTest::gmock Threads::Threads)

foreach(target sm80 sm90)
  add_test(NAME nvshmem.sim.${target} COMMAND kiln_nvshmem_tests --gtest_brief=1)
  set_tests_properties(nvshmem.sim.${target} PROPERTIES
    ENVIRONMENT KILN_DEVICE=sim:${target} TIMEOUT 300)
endforeach()

add_test(NAME nvshmem.gpu COMMAND kiln_nvshmem_tests --gtest_brief=1)
set_tests_properties(nvshmem.gpu PROPERTIES ENVIRONMENT KILN_DEVICE= SKIP_RETURN_CODE 77 TIMEOUT 300)

# With a driver and no NVSHMEM. It is skipped where the system's loader finds one.
add_test(NAME nvshmem.missing COMMAND ring_all_reduce 1)
set_tests_properties(nvshmem.missing PROPERTIES
  ENVIRONMENT "KILN_DEVICE=cuda;NVSHMEM_HOME=${CMAKE_CURRENT_BINARY_DIR};LD_PRELOAD=$<TARGET_FILE:fake_cuda>"
  PASS_REGULAR_EXPRESSION "no NVSHMEM library.*set NVSHMEM_HOME" SKIP_REGULAR_EXPRESSION "NVSHMEM cannot"
  LABELS unsanitized)
