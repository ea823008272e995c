# Runs each example of the explicit level on its simulator, and again without one of its waits. The
# simulator must then name the line that needed the wait.

function(test_example name target file wait culprit)
  add_test(NAME example.${name} COMMAND ${name})

  set(source ${PROJECT_SOURCE_DIR}/examples/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  string(FIND "${text}" "${culprit}" position)
  string(FIND "${text}" "${wait}" wait_position)
  if(position EQUAL -1 OR wait_position EQUAL -1)
    message(FATAL_ERROR "${file} no longer has `${wait}` and `${culprit}`")
  endif()
  string(SUBSTRING "${text}" 0 ${position} before)
  string(REGEX REPLACE "[^\n]" "" newlines "${before}")
  string(LENGTH "\n${newlines}" line)

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name})
  if(NOT file STREQUAL ${name}.cc)
    configure_file(${PROJECT_SOURCE_DIR}/examples/${name}.cc ${folder}/${name}.cc COPYONLY)
  endif()
  string(REPLACE "${wait}" "" text "${text}")
  file(CONFIGURE OUTPUT ${folder}/${file} CONTENT "@text@" @ONLY)
  add_executable(${name}_without_wait ${folder}/${name}.cc)
  set_target_properties(${name}_without_wait PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(${name}_without_wait PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(${name}_without_wait PRIVATE Kiln::kiln)
  add_test(NAME example.${name}.without_wait COMMAND ${name}_without_wait)
  set_tests_properties(example.${name}.without_wait PROPERTIES
    PASS_REGULAR_EXPRESSION "${file}:${line}: missing wait")
  set_tests_properties(example.${name} example.${name}.without_wait PROPERTIES
    ENVIRONMENT KILN_DEVICE=sim:${target})
endfunction()

test_example(explicit_matmul sm90 explicit_matmul.h "sum = kiln::dot_wait(sum)" "result.store(sum)")
test_example(intrinsics_matmul sm80 intrinsics_matmul.cc "ptx::cp_async_wait_group(0)" "ptx::ldmatrix(a_block")
test_example(tdm_matmul gfx1250 tdm_matmul.cc "tdm::async_wait(2)" "a_slots.index(step % 2).load()")
test_example(tensor_memory_matmul sm100 tensor_memory_matmul.cc "tiles.acquire()" "kiln::tcgen05::mma(")
