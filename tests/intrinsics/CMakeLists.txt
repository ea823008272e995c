# Tests of the table of intrinsics: its forms against ptxas and the simulator, and its page.
add_executable(kiln_intrinsic_tests forms_test.cc)
target_link_libraries(kiln_intrinsic_tests PRIVATE kiln_internals GTest::gtest_main)
target_compile_definitions(kiln_intrinsic_tests PRIVATE KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_test(NAME intrinsic_forms COMMAND kiln_intrinsic_tests --gtest_brief=1)
