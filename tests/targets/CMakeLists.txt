# The code that each target gets, and the runtime that loads AMD's.

# A stand-in for HIP. The tests link it, so that the runtime's dlopen finds it loaded.
add_library(fake_hip SHARED fake_hip.cc)
target_include_directories(fake_hip SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(fake_hip PRIVATE LLVMBinaryFormat LLVMSupport)
target_link_options(fake_hip PRIVATE LINKER:--exclude-libs=ALL INTERFACE LINKER:--disable-new-dtags)
set_target_properties(fake_hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 6
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_hip)

# The library is built in, because the simulator's counts are not in the shared one's interface.
set(kernels ${PROJECT_SOURCE_DIR}/kernels)
add_executable(kiln_target_tests attention_test.cc edit_test.cc headers_test.cc hip_test.cc
  instructions_test.cc matmul_test.cc overlap_test.cc support.cc $<TARGET_OBJECTS:kiln_kernel_objects>
  ${PROJECT_SOURCE_DIR}/bench/edits.cc)
target_include_directories(kiln_target_tests PRIVATE
  ${kernels} ${kernels}/include ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(kiln_target_tests PRIVATE kiln_internals fake_hip GTest::gmock_main)
target_precompile_headers(kiln_target_tests PRIVATE
  <absl/status/statusor.h> <absl/strings/str_cat.h> <gmock/gmock.h>)

# The vendors' own headers, where they are installed. Their tests skip otherwise.
find_path(KILN_CUDA_HEADERS cuda.h HINTS ENV KILN_CUDA_HOME ENV CUDA_HOME /usr/local/cuda
  PATH_SUFFIXES include)
find_path(KILN_HIP_HEADERS hip/hip_runtime_api.h HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES include)
foreach(folder KILN_CUDA_HEADERS KILN_HIP_HEADERS)
  if(${folder})
    target_include_directories(kiln_target_tests SYSTEM PRIVATE ${${folder}})
  endif()
endforeach()

add_test(NAME targets COMMAND kiln_target_tests --gtest_brief=1)
set_tests_properties(targets PROPERTIES
  ENVIRONMENT KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

add_executable(rehearse_library rehearse_library.cc)
target_link_libraries(rehearse_library PRIVATE Kiln::kernels)

# The bytes that the library may spill. On gfx1100 those are outside the main loops.
function(check_library_code target bytes)
  add_test(NAME library.code.${target} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_library_code.sh
    $<TARGET_FILE:rehearse_library> ${target} ${bytes})
  set_tests_properties(library.code.${target} PROPERTIES SKIP_RETURN_CODE 77 LABELS "${ARGN}")
endfunction()
check_library_code(sm80 0)
check_library_code(sm90 0)
check_library_code(sm100 0)
check_library_code(gfx942 0)
foreach(target sm75 sm86 sm87 sm89 sm103 sm110 sm120 sm121)
  check_library_code(${target} 0 exhaustive)
endforeach()
check_library_code(gfx950 0 exhaustive)
check_library_code(gfx1100 8 exhaustive)
check_library_code(gfx1250 0 exhaustive)
check_library_code(gfx1201 0 exhaustive)
