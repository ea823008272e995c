# Compiles the manual's C and C++. Each block becomes a file such as language_2.inc, after its page
# and its place there, which a test of this folder must include.

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set(sources manual_test.cc exported_call.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} ${sources})
file(READ manual_test.cc cxx_tests)
file(READ exported_call.c c_tests)

foreach(page IN LISTS pages)
  get_filename_component(name ${page} NAME_WE)
  file(READ ${page} rest)
  set(number 0)
  while(rest MATCHES "\n```(c|cpp|c\\+\\+)\n([^`]*)(.*)")
    set(code "${CMAKE_MATCH_2}")
    set(rest "${CMAKE_MATCH_3}")
    math(EXPR number "${number} + 1")
    set(block ${name}_${number}.inc)
    if(NOT "${cxx_tests}${c_tests}" MATCHES "#include \"${block}\"")
      message(FATAL_ERROR "no test in tests/manual includes ${block}, a block of ${page}")
    endif()
    file(CONFIGURE OUTPUT blocks/${block} CONTENT "@code@" @ONLY)
  endwhile()
endforeach()

add_executable(kiln_manual_tests ${sources})
target_include_directories(kiln_manual_tests SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/blocks)
target_link_libraries(kiln_manual_tests PRIVATE Kiln::kernels blas GTest::gmock_main)
add_test(NAME manual COMMAND kiln_manual_tests --gtest_brief=1)
