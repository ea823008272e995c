# The C interface through which run.py launches Kiln's kernels on PyTorch's tensors.
add_library(kiln_bench MODULE c_interface.cc pointer_matmul.cc)
target_link_libraries(kiln_bench PRIVATE Kiln::kernels)
