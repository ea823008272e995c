add_executable(first_kernels first_kernels.cc)
target_link_libraries(first_kernels PRIVATE Kiln::kiln)

add_executable(kiln_demo demo.cc)
target_link_libraries(kiln_demo PRIVATE Kiln::kernels)
target_include_directories(kiln_demo PRIVATE ${PROJECT_SOURCE_DIR}/kernels)

add_subdirectory(exported)
add_test(NAME examples.exported.gpu COMMAND exported_saxpy)
set_tests_properties(examples.exported.gpu PROPERTIES SKIP_RETURN_CODE 77)

add_library(swiglu MODULE pytorch/swiglu.cc)
target_link_libraries(swiglu PRIVATE Kiln::kiln)

foreach(example explicit_matmul intrinsics_matmul tdm_matmul)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE Kiln::kiln)
endforeach()
