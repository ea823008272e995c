# The report's page in a browser, and the example that docs/debugging.md follows.

# A page finds its source files as the compiler named them, which may be from the build folder.
add_test(NAME report.browser WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMAND
  ${CMAKE_CURRENT_SOURCE_DIR}/in_browser.sh $<TARGET_FILE:kiln_command> $<TARGET_FILE:kiln_e2e_tests>)
set_tests_properties(report.browser PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)

function(test_debugging device expected)
  add_test(NAME example.debugging.${ARGV2} COMMAND debugging ${ARGN})
  set_tests_properties(example.debugging.${ARGV2} PROPERTIES
    ENVIRONMENT KILN_DEVICE=${device} PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

test_debugging(cpu "debugging.cc:[0-9]+: load in program \\(3, 0, 0\\)" wrong)
test_debugging(cpu "Partitions: none.*2 bytes a thread at a time" report 4095)
test_debugging(sim:sm90 "matmul ok.*0 events dropped.*of block 0's 4 loads" timeline 256)
