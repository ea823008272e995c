# Tests of the passes and of the `kiln` command. Most are text files that FileCheck judges.

file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} passes/* command/*)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE "(.*)/(.*)\\..*" "\\1.\\2" name ${script})
  add_test(NAME ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMAND ./run.sh $<TARGET_FILE_DIR:kiln_command>:${LLVM_TOOLS_BINARY_DIR} ${script})
endforeach()
set_tests_properties(command.registers PROPERTIES SKIP_RETURN_CODE 77)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kiln_compiler_tests ${sources})
target_link_libraries(kiln_compiler_tests PRIVATE kiln_internals GTest::gtest_main)
target_compile_definitions(kiln_compiler_tests PRIVATE
  KILN_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/inputs")
# It tries millions of cases.
set_source_files_properties(index_facts_test.cc PROPERTIES COMPILE_OPTIONS -O2)
add_test(NAME compiler COMMAND kiln_compiler_tests --gtest_brief=1 --gtest_filter=-Scaling.*)
add_test(NAME scaling COMMAND kiln_compiler_tests --gtest_brief=1 --gtest_filter=Scaling.*)
# These measure and cap memory, which a sanitizer manages itself.
set_tests_properties(scaling command.limits PROPERTIES LABELS unsanitized)
