# The C interface through which run.py launches Kiln's kernels on PyTorch's tensors.
add_library(kiln_bench MODULE
  c_interface.cc compile_time.cc decoder.cc edits.cc explicit_matmul.cc launch_time.cc
  pointer_matmul.cc)
target_link_libraries(kiln_bench PRIVATE Kiln::kernels llama_model ${CMAKE_DL_LIBS})

add_executable(kiln_startup startup.cc)
target_link_libraries(kiln_startup PRIVATE Kiln::kernels)

add_executable(kiln_warm_up warm_up.cc)
target_link_libraries(kiln_warm_up PRIVATE Kiln::kernels llama_model)
