# Tests of the IR's own data structures. They link no LLVM.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kiln_unit_tests ${sources})
target_link_libraries(kiln_unit_tests PRIVATE kiln_ir GTest::gtest_main)
target_precompile_headers(kiln_unit_tests PRIVATE <gtest/gtest.h>)
set_source_files_properties(rooms_test.cc PROPERTIES
  COMPILE_DEFINITIONS KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}" SKIP_PRECOMPILE_HEADERS ON)

add_test(NAME unit COMMAND kiln_unit_tests --gtest_brief=1)
